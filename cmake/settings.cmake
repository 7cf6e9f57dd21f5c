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
# Most of the time of compiling and linting a file goes on the standard headers, so a folder's files are
# compiled together. Names in unnamed namespaces must therefore differ within a folder.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each folder's files together")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, every build folder at the top of any checkout shares one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# A product and a sum round separately on every back end, unless the tape says Fma.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
# The libraries then hold only the functions that they use, although a folder's files are one object.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
if(TAPE_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(TAPE_SANITIZE)
  add_compile_options(-fsanitize=${TAPE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1")
  add_link_options(-fsanitize=${TAPE_SANITIZE})
endif()

find_package(Threads REQUIRED)

# tape_sources(TARGET PATTERN... [EXCEPT FILE...]) adds the files that match, so a new file needs no line here.
function(tape_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${arg_UNPARSED_ARGUMENTS})
  list(REMOVE_ITEM files ${arg_EXCEPT} "")
  target_sources(${target} PRIVATE ${files})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(file ${files})
    cmake_path(GET file PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "of_${folder}" group)
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# tape_library(NAME PATTERN... [EXCEPT FILE...])
function(tape_library name)
  add_library(${name} STATIC)
  tape_sources(${name} ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()
