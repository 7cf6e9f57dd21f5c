// Traces an ONNX graph by calling the rule for each node, so that its ops reach the graph as a .tl program's
// do.
#pragma once

#include "compiler/frontends/importing/rule_builtins.h"
#include "compiler/frontends/onnx/file/model.h"
#include "compiler/frontends/onnx/rules.h"

namespace tape::compiler {

class Importer {
 public:
  using Named = std::map<std::string, Object>;

  /// Throws if the model has anything that is not supported. `file` is for locations.
  Importer(Interpreter& interpreter, Tracer& tracer, const onnx::Model& model, std::string file);
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  ShapeKnowledge& knowledge() { return knowledge_; }

  /// Whether an initializer is a named tensor. Scalars and short lists of integers are part of the program.
  static bool is_weight(const std::string& name, const HostTensor& tensor);
  /// A variable for an initializer of the main graph.
  Tensor declare(const std::string& name, const HostTensor& tensor, Tracer::Declaration::Role role);

  /// The main graph's outputs. `given` has its inputs, and those of its initializers that are not to be
  /// constants.
  Values run(Named given);

 private:
  /// The names in a graph or in a call of a function.
  struct Frame {
    const Frame* outer;
    std::int64_t opset;
    /// The attributes of the function that this is in.
    const Named* references;
    Named values;

    const Object& find(const std::string& name) const;
  };

  Objects run(const onnx::Graph& graph, Frame frame);
  Objects run(const onnx::Node& node, const Frame& frame);
  Objects call(const onnx::Function& function, const Objects& inputs, Named attributes);
  Objects call(const Closure& rule, Objects inputs, const Named& attributes, std::size_t outputs);
  Object subgraph(const onnx::Graph& graph, const Frame& frame);
  Object object_of(const onnx::Attribute& attribute, const Frame& frame);
  Object refined(const Object& output);

  Interpreter& interpreter_;
  Tracer& tracer_;
  const onnx::Model& model_;
  std::string file_;
  ShapeKnowledge knowledge_;
  Rules rules_;
  /// Errors show this as the place that each rule was called from.
  Place caller_;
  int depth_ = 0;
  std::int64_t nodes_run_ = 0;
};

}  // namespace tape::compiler
