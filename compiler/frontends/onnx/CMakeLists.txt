# ONNX's schema comes from its Python package, which tools/build unpacks and a wheel's build requires.
find_package(Protobuf)
find_file(TAPE_ONNX_SCHEMA onnx.proto PATH_SUFFIXES onnx NO_CMAKE_SYSTEM_PATH DOC "onnx.proto of ONNX 1.21"
  HINTS ${PROJECT_BINARY_DIR}/onnx-package ${PROJECT_SOURCE_DIR}/build/onnx-package)

add_library(tape_onnx OBJECT)
tape_sources(tape_onnx *.cpp file/*.cpp EXCEPT file/no_reader.cpp file/reader.cpp)
set_source_files_properties(rules.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
tape_embed(tape_onnx rules/*.tl)
target_link_libraries(tape_onnx PRIVATE tape_ops)
target_sources(tape_compiler PRIVATE $<TARGET_OBJECTS:tape_onnx>)

if(NOT Protobuf_PROTOC_EXECUTABLE OR NOT Protobuf_FOUND OR NOT TAPE_ONNX_SCHEMA)
  message(WARNING "This build cannot import ONNX: it needs protobuf and onnx.proto. tools/build installs both.")
  target_sources(tape_onnx PRIVATE file/no_reader.cpp)
  return()
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
cmake_path(GET TAPE_ONNX_SCHEMA PARENT_PATH schema_folder)
add_custom_command(OUTPUT ${generated}/onnx.pb.cc ${generated}/onnx.pb.h
  COMMAND ${Protobuf_PROTOC_EXECUTABLE} --cpp_out=${generated} -I ${schema_folder} ${TAPE_ONNX_SCHEMA}
  DEPENDS ${TAPE_ONNX_SCHEMA})
add_library(tape_onnx_messages STATIC ${generated}/onnx.pb.cc)
# Leaving it out of the compile commands keeps the generated code from the linter.
set_target_properties(tape_onnx_messages PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_compile_options(tape_onnx_messages PRIVATE -w -O1)
target_include_directories(tape_onnx_messages SYSTEM PUBLIC ${generated})
target_link_libraries(tape_onnx_messages PUBLIC protobuf::libprotobuf-lite)

tape_sources(tape_onnx file/reader.cpp)
target_link_libraries(tape_onnx PRIVATE tape_onnx_messages)
target_link_libraries(tape_compiler PRIVATE tape_onnx_messages)
