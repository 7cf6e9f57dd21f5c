find_package(xtensor REQUIRED GLOBAL)

tape_library(tape_compiler
  compile.cpp
  graph/einsum.cpp graph/element_ops.cpp graph/graph.cpp graph/indexing_ops.cpp graph/layer_ops.cpp
  graph/reduction_ops.cpp graph/regions.cpp graph/shape_ops.cpp
  language/builtins.cpp language/calls.cpp language/carried.cpp language/control.cpp language/exports.cpp
  language/externals.cpp language/front_end.cpp language/indexing.cpp language/interpreter.cpp language/lexer.cpp
  language/object.cpp language/operators.cpp language/parser.cpp language/recorder.cpp language/settings.cpp
  language/source.cpp language/tensor_builtins.cpp language/tracer.cpp
  lowering/epilogues.cpp lowering/fusion.cpp lowering/in_place.cpp lowering/kernel_emitter.cpp lowering/lowering.cpp
  lowering/position.cpp lowering/roots.cpp lowering/whole_commands.cpp
  passes/autodiff.cpp passes/composites.cpp passes/first_value.cpp passes/folding.cpp passes/gradient_rules.cpp
  passes/indexing_composites.cpp passes/layer_composites.cpp passes/loops.cpp passes/pipeline.cpp
  passes/region_gradients.cpp passes/simplify.cpp
  graph/collectives.cpp lowering/early_collectives.cpp passes/ranks.cpp
  library/library.cpp)
set_source_files_properties(library/library.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
tape_embed(tape_compiler
  library/images.tl library/indexing.tl library/layers.tl library/nn.tl library/optim.tl library/prelude.tl)
target_link_libraries(tape_compiler PUBLIC tape_ops PRIVATE nlohmann_json::nlohmann_json)
add_subdirectory(onnx)

tape_library(tape_reference reference.cpp reference_indexing.cpp reference_layers.cpp reference_scalars.cpp)

target_link_libraries(tape_reference PUBLIC tape_compiler PRIVATE Eigen3::Eigen xtensor)
target_compile_definitions(tape_reference PRIVATE EIGEN_MPL2_ONLY)
