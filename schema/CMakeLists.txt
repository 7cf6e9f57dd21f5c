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

# Only its header is used, which holds the whole library.
find_path(TAPE_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/tape_generated.h
  COMMAND flatbuffers::flatc --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/tape.fbs
  DEPENDS tape.fbs)

tape_library(tape_schema *.cpp)
target_sources(tape_schema PRIVATE ${generated}/tape_generated.h)
# A tape's description is small beside its weights, so it is read and written by code compiled for size.
set_source_files_properties(tape_reader.cpp tape_writer.cpp upgrade.cpp PROPERTIES COMPILE_OPTIONS -Os)
target_include_directories(tape_schema SYSTEM PRIVATE ${generated} ${TAPE_XXHASH_INCLUDE_DIR})
target_link_libraries(tape_schema PUBLIC tape_base PRIVATE flatbuffers::flatbuffers ZLIB::ZLIB)
