# tape_embed(TARGET [GZIP] PATTERN...) lets TARGET's sources take each file that matches as a string literal, with
# `#include "NAME.inc"`, where NAME is the file's name. `embedded_files.inc` is a table of them all.
# With GZIP, each is instead a std::string_view of the file as gzip data.

if(CMAKE_SCRIPT_MODE_FILE AND GZIP)
  file(ARCHIVE_CREATE OUTPUT ${OUTPUT}.gz PATHS ${INPUT} FORMAT raw COMPRESSION GZip)
  file(SIZE ${OUTPUT}.gz size)
  file(READ ${OUTPUT}.gz digits HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped ${digits})
  file(WRITE ${OUTPUT} "std::string_view(\"${escaped}\", ${size})\n")
  return()
elseif(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} text)
  file(WRITE ${OUTPUT} "R\"embedded(${text})embedded\"\n")
  return()
endif()

function(tape_embed target)
  cmake_parse_arguments(PARSE_ARGV 1 arg GZIP "" "")
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${arg_UNPARSED_ARGUMENTS})
  foreach(file ${files})
    cmake_path(GET file FILENAME name)
    add_custom_command(
      OUTPUT ${folder}/${name}.inc
      COMMAND ${CMAKE_COMMAND} -DINPUT=${CMAKE_CURRENT_SOURCE_DIR}/${file} -DOUTPUT=${folder}/${name}.inc
              -DGZIP=${arg_GZIP} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${file})
    target_sources(${target} PRIVATE ${folder}/${name}.inc)
    string(APPEND rows "{\"${name}\",\n#include \"${name}.inc\"\n},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${folder}/embedded_files.inc CONTENT
    "constexpr std::pair<std::string_view, std::string_view> kEmbeddedFiles[] = {\n${rows}};\n")
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
