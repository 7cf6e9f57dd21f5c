# Compiler settings for every target, and tape_library() to declare one.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of the time of compiling and linting a file goes on the standard headers, so files are compiled
# several at a time. Names in unnamed namespaces must therefore differ within a target.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several files at a time")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8 CACHE STRING "How many files to compile at a time")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, every build folder at the top of any checkout shares one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# A product and a sum round separately on every back end, unless the tape says Fma.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
if(TAPE_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(TAPE_SANITIZE)
  add_compile_options(-fsanitize=${TAPE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1")
  add_link_options(-fsanitize=${TAPE_SANITIZE})
endif()

find_package(Threads REQUIRED)

function(tape_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()
