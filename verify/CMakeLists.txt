find_package(xtensor REQUIRED GLOBAL)

tape_library(tape_reference reference/*.cpp reference/composites/*.cpp)
tape_catalog(tape_reference reference/composites composite_references)
target_link_libraries(tape_reference PUBLIC tape_compiler PRIVATE Eigen3::Eigen xtensor)
target_compile_definitions(tape_reference PRIVATE EIGEN_MPL2_ONLY)

tape_library(tape_verify *.cpp fuzz/*.cpp quantised/*.cpp)
tape_embed(tape_verify fuzz/*.txt report_page.html)
target_link_libraries(tape_verify PUBLIC tape_devices tape_reference tape_vm nlohmann_json::nlohmann_json)
