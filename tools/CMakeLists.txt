find_package(CLI11 REQUIRED)

add_executable(tape_tool)
tape_sources(tape_tool cli/*.cpp cli/*/*.cpp)
set_source_files_properties(cli/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(tape_tool PROPERTIES OUTPUT_NAME tape)
# No file here may be less optimised than the libraries, since they would get its copies of inline functions.
target_compile_definitions(tape_tool PRIVATE TAPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tape_tool PRIVATE
  tape_devices tape_tensor_files tape_verify CLI11::CLI11 ZLIB::ZLIB nlohmann_json::nlohmann_json)

if(TARGET tape_cuda AND TAPE_TESTS)
  add_executable(launch_cost bench/launch_cost.cpp)
  target_include_directories(launch_cost SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
  target_link_libraries(launch_cost PRIVATE tape)
endif()
