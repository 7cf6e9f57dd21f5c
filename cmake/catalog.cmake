# tape_catalog(TARGET FOLDER NAME [EXCEPT...]) writes NAME.inc for TARGET's sources, with `TAPE_CATALOG_FILE(stem)` for
# each .cpp file in FOLDER, but for those listed. A table built from it takes in a new file with no edit.

function(tape_catalog target folder name)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*.cpp)
  list(TRANSFORM files REPLACE ".*/" "")
  list(REMOVE_ITEM files ${ARGN} "")
  list(TRANSFORM files REPLACE "^(.+)\\.cpp$" "TAPE_CATALOG_FILE(\\1)\n")
  list(JOIN files "" lines)
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/catalogs/${name}.inc CONTENT "${lines}")
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/catalogs)
endfunction()
