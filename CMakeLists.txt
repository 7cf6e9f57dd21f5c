cmake_minimum_required(VERSION 3.25)
project(tape VERSION 0.1.0 LANGUAGES C CXX)

option(TAPE_TESTS "Build the tests" ON)
option(TAPE_CUDA "Build the CUDA back end, if the toolkit is there" ON)
option(TAPE_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)
set(TAPE_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(GNUInstallDirs)
include(cmake/settings.cmake)
include(cmake/embed.cmake)

add_subdirectory(schema)
add_subdirectory(ops)
add_subdirectory(vm)
add_subdirectory(compiler)
add_subdirectory(bindings)
add_subdirectory(tools)
include(cmake/install.cmake)

if(TAPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
