find_package(xtensor REQUIRED GLOBAL)

tape_library(tape_compiler
  compile.cpp
  graph/element_ops.cpp graph/graph.cpp graph/reduction_ops.cpp graph/shape_ops.cpp
  language/builtins.cpp language/calls.cpp language/exports.cpp language/externals.cpp language/front_end.cpp language/indexing.cpp
  language/interpreter.cpp language/lexer.cpp language/object.cpp language/operators.cpp language/parser.cpp
  language/recorder.cpp language/settings.cpp language/source.cpp language/tracer.cpp
  library/library.cpp
  lowering/epilogues.cpp lowering/fusion.cpp lowering/in_place.cpp lowering/kernel_emitter.cpp
  lowering/position.cpp lowering/roots.cpp
  passes/autodiff.cpp passes/composites.cpp passes/first_value.cpp passes/folding.cpp passes/simplify.cpp)
tape_embed(tape_compiler library/nn.tl library/optim.tl library/prelude.tl)
target_link_libraries(tape_compiler PUBLIC tape_ops PRIVATE nlohmann_json::nlohmann_json)

tape_library(tape_reference reference.cpp reference_scalars.cpp)

target_link_libraries(tape_reference PUBLIC tape_compiler PRIVATE Eigen3::Eigen xtensor)
target_compile_definitions(tape_reference PRIVATE EIGEN_MPL2_ONLY)
