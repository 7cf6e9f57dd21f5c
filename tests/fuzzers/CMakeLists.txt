# tools/fuzz_parsers builds this with libFuzzer. Other builds only compile it.
add_library(tape_parser_targets OBJECT parsers.cpp)
target_link_libraries(tape_parser_targets PUBLIC tape_devices tape_tensor_files tape_verify)
if(TAPE_SANITIZE MATCHES fuzzer)
  add_executable(tape_parser_fuzzer)
  target_link_libraries(tape_parser_fuzzer PRIVATE tape_parser_targets)
  target_link_options(tape_parser_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
