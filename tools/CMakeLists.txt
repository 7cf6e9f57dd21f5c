find_package(CLI11 REQUIRED)

tape_library(tape_verify
  verify/compare.cpp verify/isolate.cpp verify/report.cpp verify/report_html.cpp verify/sample_inputs.cpp
  verify/source_check.cpp verify/stepper.cpp verify/subject.cpp verify/verify.cpp verify/ring_check.cpp verify/round_trips.cpp
  fuzz/fuzz.cpp fuzz/random_program.cpp)
set_source_files_properties(fuzz/fuzz.cpp fuzz/random_program.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
tape_embed(tape_verify fuzz/templates.txt verify/report_page.html)
target_link_libraries(tape_verify PUBLIC tape_devices tape_reference tape_vm nlohmann_json::nlohmann_json)

add_executable(tape_tool
  cli/batches.cpp cli/bench.cpp cli/checkpoint.cpp cli/compile.cpp cli/devices.cpp cli/fuzz.cpp cli/inputs.cpp cli/inspect.cpp
  cli/job.cpp cli/loading.cpp cli/main.cpp cli/output.cpp cli/profile.cpp cli/progress.cpp cli/run.cpp cli/table_layout.cpp cli/train.cpp cli/verify.cpp)
set_target_properties(tape_tool PROPERTIES OUTPUT_NAME tape)
# Nothing in the tool itself is hot, and its parsers take long to optimise.
target_compile_options(tape_tool PRIVATE -O0)
target_compile_definitions(tape_tool PRIVATE TAPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tape_tool PRIVATE
  tape_devices tape_tensor_files tape_verify CLI11::CLI11 ZLIB::ZLIB nlohmann_json::nlohmann_json)

if(TARGET tape_cuda AND TAPE_TESTS)
  add_executable(launch_cost bench/launch_cost.cpp)
  target_include_directories(launch_cost SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
  target_link_libraries(launch_cost PRIVATE tape)
endif()
