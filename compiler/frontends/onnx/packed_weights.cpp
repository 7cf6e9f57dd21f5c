#include "compiler/frontends/onnx/packed_weights.h"

#include <algorithm>

#include "base/quantised/packing.h"

namespace tape::compiler {
namespace {

/// Calls visit(node) for each node, in subgraphs too.
void for_each_node(onnx::Graph& graph, const std::function<void(onnx::Node&)>& visit) {
  for (onnx::Node& node : graph.nodes) {
    visit(node);
    for (auto& entry : node.attributes) {
      if (auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&entry.second)) {
        onnx::Graph copy = **body;
        for_each_node(copy, visit);
        *body = std::make_shared<const onnx::Graph>(std::move(copy));
      }
    }
  }
}

std::int64_t integer_of(const onnx::Node& node, const char* name, std::int64_t otherwise) {
  const auto found = node.attributes.find(name);
  const auto* value = found == node.attributes.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  return value == nullptr ? otherwise : *value;
}

/// The tensors of one node. Each row of its codes and of its zero points starts at a whole byte.
struct BlockMatrix {
  WeightEncoding encoding;
  int bits;
  const HostTensor* codes;
  const HostTensor* scales;
  const HostTensor* zero_points;

  std::int64_t blocks() const { return (encoding.columns + encoding.group - 1) / encoding.group; }
  std::int64_t bytes_for(std::int64_t fields) const { return (fields * bits + 7) / 8; }

  bool is_whole() const {
    const auto has = [&](const HostTensor* bytes, std::int64_t fields) {
      return bytes->type() == DType::U8 && bytes->count() == encoding.rows * bytes_for(fields);
    };
    return has(codes, blocks() * encoding.group) && scales->count() == encoding.rows * blocks() &&
           (zero_points == nullptr || has(zero_points, blocks()));
  }

  std::uint8_t field(const HostTensor& bytes, std::int64_t row, std::int64_t index) const {
    const std::byte whole =
        bytes.bytes()[row * (std::ssize(bytes.bytes()) / encoding.rows) + index * bits / 8];
    return std::to_integer<std::uint8_t>(whole >> (index * bits % 8)) % (1 << bits);
  }

  HostTensor packed() const {
    return pack_rows(encoding, [&](std::int64_t row, QuantizedRow& planes) {
      for (std::int64_t column = 0; column < encoding.columns; ++column) {
        planes.codes[column] = field(*codes, row, column);
      }
      for (std::int64_t block = 0; block < blocks(); ++block) {
        planes.scales[block] = scales->at(row * blocks() + block).as<float>();
        if (encoding.zero_points) {
          planes.zero_points[block] =
              zero_points == nullptr ? 1 << (bits - 1) : field(*zero_points, row, block);
        }
      }
    });
  }
};

class WeightPacker {
 public:
  explicit WeightPacker(onnx::Graph& graph)
      : graph_(graph), tensors_(graph.initializers.begin(), graph.initializers.end()) {
    // A run may replace an initializer that is also an input.
    std::ranges::for_each(graph.inputs, [&](const onnx::Port& input) { tensors_.erase(input.name); });
  }

  void run() {
    std::map<std::string, int> uses;
    std::ranges::for_each(graph_.outputs, [&](const onnx::Port& output) { ++uses[output.name]; });
    for_each_node(graph_, [&](onnx::Node& node) {
      if (node.op == "com.microsoft::MatMulNBits" && node.inputs.size() >= 3) {
        pack(node);
      }
      std::ranges::for_each(node.inputs, [&](const std::string& name) { ++uses[name]; });
    });
    std::erase_if(graph_.initializers, [&](const auto& entry) {
      return replaced_.contains(entry.first) && !uses.contains(entry.first);
    });
    for (auto& [key, matrix] : packed_) {
      graph_.initializers.push_back(std::move(matrix));
    }
  }

 private:
  const HostTensor* input_of(const onnx::Node& node, std::size_t index) const {
    const auto found = tensors_.find(node.inputs[index]);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  std::optional<BlockMatrix> matrix_of(const onnx::Node& node) const {
    const std::int64_t bits = integer_of(node, "bits", 4);
    BlockMatrix matrix{{.rows = integer_of(node, "N", 0),
                        .columns = integer_of(node, "K", 0),
                        .bits = bits == 8 ? 8 : 4,
                        .group = integer_of(node, "block_size", 0),
                        .zero_points = !node.inputs[3].empty() || bits == 2},
                       static_cast<int>(bits),
                       input_of(node, 1),
                       input_of(node, 2),
                       input_of(node, 3)};
    if (matrix.codes == nullptr || matrix.scales == nullptr ||
        (matrix.zero_points == nullptr) != node.inputs[3].empty() || !node.inputs[4].empty() ||
        (bits != 2 && bits != 4 && bits != 8)) {
      return std::nullopt;
    }
    matrix.encoding.scale_type = matrix.scales->type();
    with_context(fmt::format("node '{}'", node.name), [&] { matrix.encoding.check(); });
    return matrix.is_whole() ? std::optional(matrix) : std::nullopt;
  }

  void pack(onnx::Node& node) {
    node.inputs.resize(std::max<std::size_t>(node.inputs.size(), 5));
    const std::optional<BlockMatrix> matrix = matrix_of(node);
    if (!matrix) {
      return;
    }
    const std::vector<std::string> key = {node.inputs[1], node.inputs[2], node.inputs[3],
                                          to_string(matrix->encoding)};
    if (!packed_.contains(key)) {
      std::string name = node.inputs[1] + ".packed";
      while (tensors_.contains(name) || !names_.insert(name).second) {
        name += "_";
      }
      packed_.emplace(key, std::pair(name, matrix->packed()));
    }
    replaced_.insert(key.begin(), key.begin() + 3);
    node.attributes["encoding"] = key.back();
    node.inputs[1] = packed_.at(key).first;
    node.inputs[2] = node.inputs[3] = "";
  }

  onnx::Graph& graph_;
  std::map<std::string, HostTensor> tensors_;
  std::map<std::vector<std::string>, std::pair<std::string, HostTensor>> packed_;
  std::set<std::string> names_;
  std::set<std::string> replaced_;
};

}  // namespace

onnx::Model with_packed_weights(onnx::Model model) {
  WeightPacker(model.graph).run();
  return model;
}

}  // namespace tape::compiler
