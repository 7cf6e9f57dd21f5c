find_package(dlpack REQUIRED GLOBAL)

# tape_shared_library(NAME PATTERN... [EXCEPT FILE...]) makes a library that exports only the C API.
function(tape_shared_library name)
  add_library(${name} SHARED)
  tape_sources(${name} ${ARGN})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_definitions(${name} PRIVATE TAPE_VERSION="${PROJECT_VERSION}")
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c/exports.map)
  # A wheel cannot hold the links that versioned names need.
  if(NOT SKBUILD)
    set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
  endif()
endfunction()

tape_shared_library(tape c/*.cpp EXCEPT c/compiler.cpp c/verify.cpp)
target_link_libraries(tape PRIVATE tape_devices tape_vm dlpack::dlpack)
# These functions only check their arguments and pass them on.
target_compile_options(tape PRIVATE -Os)

if(TAPE_RUN_ONLY)
  return()
endif()

tape_shared_library(tape_compiler_api c/compiler.cpp c/verify.cpp)
target_link_libraries(tape_compiler_api PRIVATE tape_verify)
set_target_properties(tape_compiler_api PROPERTIES OUTPUT_NAME tape_compiler EXPORT_NAME compiler)

if(SKBUILD)
  add_subdirectory(python)
endif()
