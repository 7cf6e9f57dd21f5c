# What `cmake --install` copies. Every path in it is relative, so the tree can be moved.

if(SKBUILD)
  install(TARGETS tape_tool tape tape_compiler_api RUNTIME DESTINATION tapevm/bin LIBRARY DESTINATION tapevm/lib)
  install(DIRECTORY models DESTINATION tapevm)
  return()
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tape)

set(libraries tape)
install(TARGETS tape EXPORT tape)
if(NOT TAPE_RUN_ONLY)
  list(APPEND libraries tape_compiler)
  install(TARGETS tape_compiler_api EXPORT tape)
  install(TARGETS tape_tool)
endif()
install(DIRECTORY bindings/include/tape TYPE INCLUDE)
install(FILES LICENSE schema/tape.fbs DESTINATION ${CMAKE_INSTALL_DATADIR}/tape)
install(DIRECTORY models DESTINATION ${CMAKE_INSTALL_DATADIR}/tape)

install(EXPORT tape NAMESPACE tape:: FILE tapeConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tapeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tapeConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library ${libraries})
  configure_file(cmake/tape.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
