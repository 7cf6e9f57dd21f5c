#include <onnx.pb.h>

#include <algorithm>
#include <set>

#include "compiler/frontends/onnx/file/external_data.h"
#include "compiler/frontends/onnx/file/model.h"
#include "compiler/frontends/onnx/file/sub_byte_types.h"

namespace tape::onnx {
namespace {

namespace proto = ::onnx;

/// A few bytes of a sparse tensor can ask for any amount of memory.
constexpr Bytes kMaxSparseBytes = Bytes{1} << 30U;

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(const std::string& domain, const std::string& name, const std::string& overload) {
  return (is_default_domain(domain) ? name : domain + "::" + name) + (overload.empty() ? "" : ":" + overload);
}

template <typename Holder>
std::int64_t default_opset(const Holder& holder, std::int64_t otherwise) {
  for (const proto::OperatorSetIdProto& set : holder.opset_import()) {
    if (is_default_domain(set.domain())) {
      return set.version();
    }
  }
  return otherwise;
}

/// The typed fields hold narrow floats as their bits, and small integers widened.
template <typename Numbers>
HostTensor from_numbers(DType type, const Shape& shape, const Numbers& numbers) {
  if (numbers.size() != count_of(shape)) {
    fail(ErrorCode::BadInput, "{} needs {} values, but there are {}", to_string(type, shape), count_of(shape),
         numbers.size());
  }
  HostTensor tensor(type, shape);
  std::byte* to = tensor.mutable_bytes().data();
  for (const auto number : numbers) {
    Scalar::of(is_narrow_float(type) ? bits_type(type) : type, number).store(to);
    to += bytes_of(type);
  }
  return tensor;
}

HostTensor from_bytes(DType type, const Shape& shape, SharedBytes bytes) {
  HostTensor tensor(type, shape, std::move(bytes));
  if (type == DType::Bool) {
    for (std::byte& truth : tensor.mutable_bytes()) {
      truth = std::min(truth, std::byte{1});
    }
  }
  return tensor;
}

template <typename Message>
void parse(Message& message, const SharedBytes& file, std::string_view kind) {
  if (file.text().starts_with("version https://git-lfs")) {
    fail(ErrorCode::BadInput, "this is a Git LFS pointer, and not the file itself; run `git lfs pull`");
  }
  if (file.bytes.size() > std::numeric_limits<int>::max()) {
    fail(ErrorCode::BadInput,
         "an ONNX file holds at most 2 GiB; a larger model keeps its weights as external data");
  }
  if (file.bytes.empty() || !message.ParseFromArray(file.bytes.data(), static_cast<int>(file.bytes.size()))) {
    fail(ErrorCode::BadInput, "this is not an ONNX {}, or it is damaged or cut short", kind);
  }
}

/// The pieces of `text` that lie between `opening` and the next single quote.
std::set<std::string> quoted_after(std::string_view opening, std::string_view text) {
  std::set<std::string> pieces;
  for (std::size_t start = text.find(opening); start != std::string_view::npos; start = text.find(opening)) {
    text.remove_prefix(start + opening.size());
    const std::string_view piece = text.substr(0, text.find('\''));
    pieces.emplace(piece);
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
  }
  return pieces;
}

/// torch.onnx.export records the kind of each tensor of a module, and the sources of each that it has folded.
std::map<std::string, bool> exported_parameters(const proto::GraphProto& graph) {
  std::set<std::string> parameters;
  for (const proto::StringStringEntryProto& entry : graph.metadata_props()) {
    if (entry.key() == "pkg.torch.export.ExportedProgram.graph_signature") {
      parameters = quoted_after(": PARAMETER target='", entry.value());
    }
  }
  std::map<std::string, bool> is_parameter;
  for (const proto::ValueInfoProto& value : graph.value_info()) {
    for (const proto::StringStringEntryProto& entry : value.metadata_props()) {
      if (entry.key() == "pkg.torch.export.graph_signature.InputSpec.kind") {
        is_parameter[value.name()] |= entry.value() == "PARAMETER";
      } else if (entry.key() == "pkg.onnxscript.optimizer.folded_from" && !parameters.empty()) {
        is_parameter[value.name()] |=
            std::ranges::any_of(quoted_after("'", entry.value()),
                                [&](const std::string& source) { return parameters.contains(source); });
      }
    }
  }
  return is_parameter;
}

/// Takes the data out of the messages that it reads.
class Reader {
 public:
  explicit Reader(const std::string& path) : external_(path) {}

  Model model(proto::ModelProto& message) {
    if (!message.has_graph()) {
      fail(ErrorCode::BadInput, "this is not an ONNX model, as it has no graph");
    }
    Model result{message.ir_version(), default_opset(message, 0), graph(*message.mutable_graph()), {}, {}};
    for (const proto::ValueInfoProto& input : message.graph().input()) {
      check_type(input, "input");
    }
    for (const proto::ValueInfoProto& output : message.graph().output()) {
      check_type(output, "output");
    }
    for (proto::FunctionProto& each : *message.mutable_functions()) {
      result.functions[qualified(each.domain(), each.name(), each.overload())] = function(each, result.opset);
    }
    result.graph.is_parameter = exported_parameters(message.graph());
    result.unsupported = std::move(unsupported_);
    return result;
  }

  HostTensor tensor(proto::TensorProto& message, const std::string& user) {
    const std::optional<DType> type = type_with_code(message.data_type());
    if (!type) {
      unsupported_["the type " + name_of_type(message.data_type())].push_back(user);
      return HostTensor();
    }
    return with_context(user, [&] {
      const Shape shape(message.dims().begin(), message.dims().end());
      const int bits = sub_byte_bits(message.data_type());
      if (bits == 0) {
        return elements(message, *type, shape);
      }
      const std::int64_t each = 8 / bits;
      return unpacked(message.data_type(), shape,
                      elements(message, DType::U8, {(count_of(shape) + each - 1) / each}).bytes());
    });
  }

 private:
  HostTensor elements(proto::TensorProto& message, DType type, const Shape& shape) {
    if (message.data_location() == proto::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> entries;
      for (const proto::StringStringEntryProto& entry : message.external_data()) {
        entries[entry.key()] = entry.value();
      }
      return from_bytes(type, shape, external_.read(entries, bytes_of(type, shape)));
    }
    if (message.has_raw_data()) {
      return from_bytes(type, shape, SharedBytes::from(std::move(*message.mutable_raw_data())));
    }
    switch (type) {
      case DType::F32: return from_numbers(type, shape, message.float_data());
      case DType::F64: return from_numbers(type, shape, message.double_data());
      case DType::I64: return from_numbers(type, shape, message.int64_data());
      case DType::U32:
      case DType::U64: return from_numbers(type, shape, message.uint64_data());
      default: return from_numbers(type, shape, message.int32_data());
    }
  }

  HostTensor dense(proto::SparseTensorProto& message, const std::string& user) {
    const HostTensor values = tensor(*message.mutable_values(), user);
    const HostTensor indices = tensor(*message.mutable_indices(), user);
    const Shape shape(message.dims().begin(), message.dims().end());
    const Shape extents = indices.shape().size() == 2 ? shape : Shape{count_of(shape)};
    if (bytes_of(values.type(), shape) > kMaxSparseBytes) {
      fail(ErrorCode::BadInput, "{}: a sparse tensor may stand for at most {} bytes", user, kMaxSparseBytes);
    }
    HostTensor result(values.type(), shape);
    if (values.count() > 0 && indices.count() != values.count() * std::ssize(extents)) {
      fail(ErrorCode::BadInput, "{}: its indices do not match its {} values", user, values.count());
    }
    for (std::int64_t item = 0, next = 0; item < values.count(); ++item) {
      std::int64_t place = 0;
      for (const std::int64_t extent : extents) {
        const auto index = indices.at(next++).as<std::int64_t>();
        if (index < 0 || index >= extent) {
          fail(ErrorCode::BadInput, "{}: the index {} lies outside {}", user, index, to_string(shape));
        }
        place = place * extent + index;
      }
      result.set(place, values.at(item));
    }
    return result;
  }

  Attribute attribute(proto::AttributeProto& message, const std::string& user) {
    using Kind = proto::AttributeProto;
    if (!message.ref_attr_name().empty()) {
      return Reference{message.ref_attr_name()};
    }
    switch (message.type()) {
      case Kind::INT: return message.i();
      case Kind::FLOAT: return double{message.f()};
      case Kind::STRING: return message.s();
      case Kind::INTS: return std::vector<std::int64_t>(message.ints().begin(), message.ints().end());
      case Kind::FLOATS: return std::vector<double>(message.floats().begin(), message.floats().end());
      case Kind::STRINGS: return std::vector<std::string>(message.strings().begin(), message.strings().end());
      case Kind::TENSOR: return tensor(*message.mutable_t(), user);
      case Kind::SPARSE_TENSOR: return dense(*message.mutable_sparse_tensor(), user);
      case Kind::GRAPH: return std::make_shared<const Graph>(graph(*message.mutable_g()));
      case Kind::TYPE_PROTO: return {};
      default:
        unsupported_[fmt::format("the attribute '{}' of the kind {}", message.name(),
                                 Kind::AttributeType_Name(message.type()))]
            .push_back(user);
        return {};
    }
  }

  Node node(proto::NodeProto& message) {
    Node result{message.name().empty() && message.output_size() > 0 ? message.output(0) : message.name(),
                qualified(message.domain(), message.op_type(), message.overload()),
                {message.input().begin(), message.input().end()},
                {message.output().begin(), message.output().end()},
                {}};
    std::int64_t own_code = 0;
    for (proto::AttributeProto& each : *message.mutable_attribute()) {
      result.attributes[each.name()] = attribute(each, fmt::format("node '{}'", result.name));
      own_code = each.has_t() ? each.t().data_type() : own_code;
    }
    follow_sub_byte_types(result, own_code, sub_byte_values_);
    return result;
  }

  static Port port(const proto::ValueInfoProto& message) {
    const proto::TypeProto::Tensor& type = message.type().tensor_type();
    Port result{message.name(), type_with_code(type.elem_type())};
    if (type.has_shape()) {
      result.shape.emplace();
      for (const proto::TensorShapeProto::Dimension& each : type.shape().dim()) {
        // Exporters also write -1, "?" and "None" for a dimension that has no name.
        const bool named = each.dim_param() != "?" && each.dim_param() != "None";
        result.shape->push_back(each.has_dim_value() && each.dim_value() >= 0
                                    ? Dimension(each.dim_value())
                                    : Dimension(named ? each.dim_param() : ""));
      }
    }
    return result;
  }

  void check_type(const proto::ValueInfoProto& message, std::string_view role) {
    const proto::TypeProto& type = message.type();
    const std::int64_t code = type.tensor_type().elem_type();
    const std::string problem = type.has_sequence_type()             ? "a sequence as an input or output"
                                : type.has_map_type()                ? "a map as an input or output"
                                : type.has_optional_type()           ? "an optional as an input or output"
                                : type.has_sparse_tensor_type()      ? "a sparse tensor as an input or output"
                                : code != 0 && !type_with_code(code) ? "the type " + name_of_type(code)
                                                                     : "";
    if (!problem.empty()) {
      unsupported_[problem].push_back(fmt::format("{} '{}'", role, message.name()));
    }
  }

  Graph graph(proto::GraphProto& message) {
    Graph result;
    std::ranges::transform(message.input(), std::back_inserter(result.inputs), port);
    std::ranges::transform(message.output(), std::back_inserter(result.outputs), port);
    for (const proto::ValueInfoProto& input : message.input()) {
      note_type(input.name(), input.type().tensor_type().elem_type(), sub_byte_values_);
    }
    for (proto::TensorProto& each : *message.mutable_initializer()) {
      note_type(each.name(), each.data_type(), sub_byte_values_);
      result.initializers.emplace_back(each.name(),
                                       tensor(each, fmt::format("initializer '{}'", each.name())));
    }
    for (proto::SparseTensorProto& each : *message.mutable_sparse_initializer()) {
      const std::string name = each.values().name();
      result.initializers.emplace_back(name, dense(each, fmt::format("initializer '{}'", name)));
    }
    for (proto::NodeProto& each : *message.mutable_node()) {
      result.nodes.push_back(node(each));
    }
    return result;
  }

  Function function(proto::FunctionProto& message, std::int64_t model_opset) {
    Function result{{}, {}, default_opset(message, model_opset)};
    for (const std::string& name : message.input()) {
      result.body.inputs.push_back({name});
    }
    for (const std::string& name : message.output()) {
      result.body.outputs.push_back({name});
    }
    for (proto::NodeProto& each : *message.mutable_node()) {
      result.body.nodes.push_back(node(each));
    }
    for (proto::AttributeProto& each : *message.mutable_attribute_proto()) {
      result.defaults[each.name()] = attribute(each, fmt::format("function '{}'", message.name()));
    }
    return result;
  }

  ExternalData external_;
  Unsupported unsupported_;
  SubByteValues sub_byte_values_;
};

}  // namespace

Model decode_model(const SharedBytes& file, const std::string& path) {
  proto::ModelProto message;
  parse(message, file, "model");
  return Reader(path).model(message);
}

std::pair<std::string, HostTensor> decode_tensor(const SharedBytes& file, const std::string& path) {
  proto::TensorProto message;
  parse(message, file, "tensor");
  if (!type_with_code(message.data_type())) {
    fail(ErrorCode::BadInput, "the type {} is not supported", name_of_type(message.data_type()));
  }
  return {message.name(), Reader(path).tensor(message, fmt::format("tensor '{}'", message.name()))};
}

}  // namespace tape::onnx
