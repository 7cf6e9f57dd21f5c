find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_UNITY_BUILD OFF)
# nanobind's own sources are compiled here too, and shadow names.
add_compile_options(-Wno-shadow)
nanobind_add_module(_native calls.cpp native.cpp)
target_link_libraries(_native PRIVATE tape tape_compiler_api dlpack::dlpack)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _native LIBRARY DESTINATION tapevm)
