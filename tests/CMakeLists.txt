find_package(GTest REQUIRED)

add_executable(tape_tests)
tape_sources(tape_tests base/*.cpp compiler/*.cpp models/*.cpp ops/*.cpp ops/cpu/*.cpp ops/portable/*.cpp schema/*.cpp
  support/*.cpp tools/*.cpp verify/*.cpp vm/*.cpp)
set_source_files_properties(support/allocation_counter.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
tape_embed(tape_tests ../models/mlp.tl)
# The tests' own code is mostly tables, and optimising it would only slow the build.
target_compile_options(tape_tests PRIVATE -O0)
target_compile_definitions(tape_tests PRIVATE TAPE_MODELS_DIR="${PROJECT_SOURCE_DIR}/models"
  TAPE_FROZEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/frozen")
if(TAPE_SANITIZE)
  target_compile_definitions(tape_tests PRIVATE TAPE_SANITIZED)
endif()
target_link_libraries(tape_tests PRIVATE
  tape_devices tape_tensor_files tape_verify GTest::gtest_main nlohmann_json::nlohmann_json)
add_dependencies(tape_tests tape_tool tape)

add_executable(tape_api_tests)
tape_sources(tape_api_tests bindings/*.cpp EXCEPT bindings/cuda_host_test.cpp)
target_compile_options(tape_api_tests PRIVATE -O0 -Wno-missing-field-initializers)
target_include_directories(tape_api_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(tape_api_tests PRIVATE TAPE_MODELS_DIR="${PROJECT_SOURCE_DIR}/models")
target_link_libraries(tape_api_tests PRIVATE tape tape_compiler_api dlpack::dlpack Eigen3::Eigen xtensor GTest::gtest_main)

# The examples are built here too, so that they are linted.
add_library(tape_examples OBJECT ../bindings/examples/predict.cpp)
target_link_libraries(tape_examples PRIVATE tape)

if(TARGET tape_cuda)
  tape_sources(tape_tests ops/cuda/*.cpp)
  target_include_directories(tape_tests SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
  target_link_libraries(tape_tests PRIVATE tape_cuda)
  target_sources(tape_api_tests PRIVATE bindings/cuda_host_test.cpp)
  target_include_directories(tape_api_tests SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
  add_subdirectory(simulator)
endif()

add_test(NAME tape_tests COMMAND tape_tests --gtest_brief=1)
add_test(NAME tape_api_tests COMMAND tape_api_tests --gtest_brief=1)
add_test(NAME installed_tree COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bindings/install_test.sh
  ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
add_test(NAME flatc_reads_a_tape COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/schema/flatc_test.sh
  $<TARGET_FILE:tape_tool> $<TARGET_FILE:flatbuffers::flatc> ${PROJECT_SOURCE_DIR})

add_subdirectory(fuzzers)
add_subdirectory(compiler/onnx)
