// An ONNX file as plain structs, and its reader. Nothing else sees protobuf.
#pragma once

#include <optional>
#include <variant>

#include "base/error.h"
#include "base/host_tensor.h"

namespace tape::onnx {

inline constexpr std::int64_t kFirstOpset = 7;
inline constexpr std::int64_t kLastOpset = 26;

struct Graph;

/// In a function's body, the value of the function's attribute of this name.
struct Reference {
  std::string name;
};

/// One that has no use here, or that is among the model's `unsupported`, is empty.
using Attribute = std::variant<std::monostate, std::int64_t, double, std::string, std::vector<std::int64_t>,
                               std::vector<double>, std::vector<std::string>, HostTensor,
                               std::shared_ptr<const Graph>, Reference>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  /// Its own, or else that of its first output.
  std::string name;
  /// "Relu" in the default domain, and "domain::name" in any other. An overload follows after a colon.
  std::string op;
  /// An optional one that is left out has an empty name.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
};

/// A number, or a name, which is empty if the dimension has none.
using Dimension = std::variant<std::int64_t, std::string>;

/// An input or an output. It has a type only if it is declared to be a tensor of one of Tape's.
struct Port {
  std::string name;
  std::optional<DType> type = {};
  std::optional<std::vector<Dimension>> shape = {};
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::pair<std::string, HostTensor>> initializers;
  std::vector<Node> nodes;
  /// Whether an initializer is a parameter or was worked out from one, for those whose exporter says.
  std::map<std::string, bool> is_parameter = {};
};

struct Function {
  Graph body;
  Attributes defaults;
  std::int64_t opset = 0;
};

/// For each op or type that Tape lacks, the nodes or tensors that use it.
using Unsupported = std::map<std::string, std::vector<std::string>>;

struct Model {
  std::int64_t ir_version = 0;
  /// Of the default domain.
  std::int64_t opset = 0;
  Graph graph;
  /// By the `op` of the nodes that call them.
  std::map<std::string, Function> functions;
  /// Only the types.
  Unsupported unsupported;
};

/// Tape's type for one of TensorProto's codes.
std::optional<DType> type_with_code(std::int64_t code);
std::string name_of_type(std::int64_t code);

/// `path` says where external data lies.
Model decode_model(const SharedBytes& file, const std::string& path);
/// A lone TensorProto, as in ONNX's test data.
std::pair<std::string, HostTensor> decode_tensor(const SharedBytes& file, const std::string& path);

}  // namespace tape::onnx
