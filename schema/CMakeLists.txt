find_package(fmt REQUIRED GLOBAL)
find_package(ZLIB REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
if(CMAKE_CROSSCOMPILING)
  # The generator must be this machine's, and the rest that is used is in headers.
  find_program(TAPE_FLATC flatc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
  find_path(TAPE_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
  add_executable(flatbuffers::flatc IMPORTED GLOBAL)
  set_target_properties(flatbuffers::flatc PROPERTIES IMPORTED_LOCATION ${TAPE_FLATC})
  add_library(flatbuffers::flatbuffers INTERFACE IMPORTED GLOBAL)
  target_include_directories(flatbuffers::flatbuffers INTERFACE ${TAPE_FLATBUFFERS_INCLUDE_DIR})
else()
  find_package(FlatBuffers REQUIRED NAMES FlatBuffers Flatbuffers flatbuffers GLOBAL)
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/tape_generated.h
  COMMAND flatbuffers::flatc --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/tape.fbs
  DEPENDS tape.fbs)

tape_library(tape_schema
  assignments.cpp dtype.cpp error.cpp file.cpp host_tensor.cpp opcode.cpp size.cpp tape.cpp tape_reader.cpp tape_writer.cpp
  tensor_files/safetensors.cpp ${generated}/tape_generated.h)
target_include_directories(tape_schema SYSTEM PRIVATE ${generated})
target_link_libraries(tape_schema
  PUBLIC fmt::fmt
  PRIVATE flatbuffers::flatbuffers nlohmann_json::nlohmann_json ZLIB::ZLIB)

if(TAPE_RUN_ONLY)
  return()
endif()
target_sources(tape_schema PRIVATE text_parser.cpp text_printer.cpp text_scanner.cpp)

# Debian's CMake package for libzip names programs that its -dev package does not install.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
tape_library(tape_tensor_files
  tensor_files/csv.cpp tensor_files/npy.cpp tensor_files/npz.cpp tensor_files/tensor_file.cpp)
target_compile_definitions(tape_tensor_files PRIVATE ZLIB_CONST)
target_link_libraries(tape_tensor_files PUBLIC tape_schema PRIVATE PkgConfig::libzip ZLIB::ZLIB)
