find_package(fmt REQUIRED GLOBAL)
find_package(ZLIB REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)

set(run_time_files tensor_files/gzip.cpp tensor_files/model_folder.cpp tensor_files/safetensors.cpp)
tape_library(tape_base *.cpp quantised/*.cpp ${run_time_files})
target_compile_definitions(tape_base PRIVATE ZLIB_CONST)
# These read only the headers of files, and are compiled for size.
set_source_files_properties(json.cpp quantised/gguf_file.cpp quantised/gguf_model.cpp tensor_files/model_folder.cpp
  tensor_files/safetensors.cpp PROPERTIES COMPILE_OPTIONS -Os)
target_link_libraries(tape_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})

if(TAPE_RUN_ONLY)
  return()
endif()

# Debian's CMake package for libzip names programs that its -dev package does not install.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
tape_library(tape_tensor_files tensor_files/*.cpp EXCEPT ${run_time_files})
target_compile_definitions(tape_tensor_files PRIVATE ZLIB_CONST)
target_link_libraries(tape_tensor_files PUBLIC tape_base PRIVATE PkgConfig::libzip ZLIB::ZLIB)
