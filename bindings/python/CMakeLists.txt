find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_UNITY_BUILD OFF)
# With nanobind's own code in a package of its own, one wheel serves every Python from 3.10 on.
nanobind_add_module(_native BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS calls.cpp native.cpp schedulers.cpp)
target_link_libraries(_native PRIVATE tape tape_compiler_api dlpack::dlpack)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _native LIBRARY DESTINATION tapevm)
