// The compiler's program: pure graphs of tensor values, in which each node follows its inputs.
#pragma once

#include <deque>

#include "schema/tape.h"

namespace tape::compiler {

using NodeId = std::uint32_t;

/// Unless a line says otherwise, inputs have the node's shape.
enum class Op : std::uint8_t {
  Input,        // the function's input numbers[0]
  Variable,     // the model's variable numbers[0], as it is when the function starts
  Data,         // the graph's data numbers[0]
  Literal,      // `value` everywhere. A narrow float keeps the precision of f32
  Dimension,    // the scalar sizes[0]
  Iota,         // 0, 1, 2, ... along its one axis
  Placeholder,  // a parameter of a body that is still being traced

  Map,  // the scalar function `function`. For a Bitcast, `value` has the type of the input
  Cast,
  Check,   // the I64 input, which must lie in [0, sizes[0])
  Copy,    // the first input, in a buffer of its own, which is filled only after any second is computed
  Detach,  // the input, with no gradient

  Broadcast,  // of an input of the same rank
  Reshape,
  Permute,  // axis a is the input's axis numbers[a]
  Reindex,  // result[i] = input[sizes[a] + the sum over b of numbers[a * rank + b] * i[b]] along each axis a
  Slice,    // result[i] = input[sizes[a] + i * numbers[a]] along each axis a
  Pad,      // result[sizes[a] + i * numbers[a]] = input[i], and `value` elsewhere
  Concat,   // along axis numbers[0]

  // These three work along axis numbers[0]. Their other axes are the node's, and their I64 indices are in
  // range.
  Gather,      // (table, indices)
  Scatter,     // (values, distinct indices, [base]); with no base, every element is written
  SegmentSum,  // (values, order, first, count): the sum of values[order[first + j]] for j below count

  Reduce,  // the reduction `function` over the axes `numbers`, which stay with size 1
  Matmul,  // [..., m, k] and [..., k, n] with equal leading axes
  Call,    // the one output of the model's function numbers[0], for inputs of any shapes
  Bind,  // the input, an I64 scalar, which the symbol sizes[0] becomes. Each node that has the symbol depends
         // on it

  // These have `results`, and no value of their own. Each of their bodies takes the node's inputs.
  Result,     // the input's result numbers[0]
  Composite,  // the op `name` of ops/definitions/composites, with these `attributes`
  // (condition, carried..., captured...): the first body or the second gives the new carried values.
  If,
  // Likewise, for as long as the condition holds. In both, the condition is carried too. If they have
  // `sizes`, those are symbols in the results' shapes, which follow the shapes of whatever values are
  // carried.
  While,
  // (carried..., sequences..., captured...), where `numbers` are the first two counts and whether it runs
  // backwards. The body takes one item of each sequence, and gives the new carried values, items to stack,
  // and the old carried values, which are stacked too.
  Scan,

  // Derived ops, which decompose() replaces by those above. Those with no axis given work along the last.
  External,      // (definition, arguments...): a Call with the value of its first input
  Random,        // (seed, position): f32 draws, normal if numbers[0] and else uniform. Element i takes word
                 // position + i, where the position is a scalar or has the node's shape
  Softmax,       // along axis numbers[0]
  LogSoftmax,    // likewise
  Normalize,     // to a mean square of 1, with `value` added to it; centred first if numbers[0]
  CrossEntropy,  // (logits, I64 labels [..., 1]): -log_softmax at each label, as [..., 1]
  ArgExtreme,    // the first position of the reduction `function`'s value, as I64 [..., 1]
  Custom,  // (value, numbers[0] arguments, captured...): the body gives the arguments' gradients from the
           // value's. With no numbers it is (value, captured...), and the body computes the value again
  Window,  // along axis numbers[0], runs numbers[1] apart of elements numbers[2] apart, on a new last axis
  Fold,    // the transpose of that Window: it sums the runs back into place
  Search,  // (sorted, values): how many of the first are below each value, or at most it if numbers[0]
};

enum class OpKind : std::uint8_t {
  Stored,       // its elements are in memory when the function starts
  Generated,    // it has no inputs, and needs no memory
  ElementWise,  // each element comes from the same position of its inputs
  View,         // it only rearranges or repeats its input's elements
  Assembling,   // each element comes from one of several places, chosen as it runs
  Buffered,     // it always has a buffer of its own
  MultiResult,  // it has `results`, and no value of its own
  Derived,      // decompose() replaces it
};

constexpr OpKind kind_of(Op op) {
  using enum Op;
  switch (op) {
    case Input:
    case Variable:
    case Data: return OpKind::Stored;
    case Literal:
    case Dimension:
    case Iota:
    case Placeholder: return OpKind::Generated;
    case Map:
    case Cast:
    case Check:
    case Copy:
    case Detach: return OpKind::ElementWise;
    case Broadcast:
    case Reshape:
    case Permute:
    case Reindex:
    case Slice: return OpKind::View;
    case Pad:
    case Concat:
    case Gather: return OpKind::Assembling;
    case Scatter:
    case SegmentSum:
    case Reduce:
    case Matmul:
    case Call:
    case Bind:
    case Result: return OpKind::Buffered;
    case Composite:
    case If:
    case While:
    case Scan: return OpKind::MultiResult;
    default: return OpKind::Derived;
  }
}

using tape::TensorType;

struct GraphFunction;

struct Node {
  Op op = Op::Literal;
  DType type = DType::F32;
  Sizes shape;
  std::vector<NodeId> inputs = {};
  Opcode function = Opcode::Constant;
  std::vector<std::int64_t> numbers = {};
  Sizes sizes = {};
  Scalar value = {};
  LocationId location = 0;
  /// It points into the op's definition.
  std::string_view name = {};
  Attributes attributes = {};
  std::vector<TensorType> results = {};
  std::vector<std::shared_ptr<const GraphFunction>> bodies = {};

  OpKind kind() const { return kind_of(op); }
  bool has_results() const { return kind() == OpKind::MultiResult; }
  bool is_view() const { return kind() == OpKind::View; }
  bool is_stored() const { return kind() == OpKind::Stored; }
  /// Whether it gives values to the symbols in `sizes`.
  bool binds() const { return (op == Op::Bind || op == Op::If || op == Op::While) && !sizes.empty(); }
  Size count() const { return product_of(shape); }
};

class Value;

struct Graph {
  /// References to nodes stay valid as the graph grows.
  std::deque<Node> nodes;
  std::vector<HostTensor> data;
  /// What the shapes of the nodes assume about the symbols.
  std::vector<Requirement> requirements;
  /// Given to the nodes that are added.
  LocationId location = 0;
  /// While tracing: the Binds that are sure to run before the next node does, so that it may share their
  /// sizes.
  std::vector<NodeId> reusable_binds = {};

  Value add(Node node);
  Value at(NodeId id);
  /// Throws if `size` is always negative, and records a requirement if it may be.
  void require(const Size& size, const std::string& message);
};

/// A node of a graph, as the functions of builder.h take and give it.
class Value {
 public:
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  const Node& node() const { return graph_->nodes[id_]; }
  DType type() const { return node().type; }
  const Sizes& shape() const { return node().shape; }
  std::int64_t rank() const { return std::ssize(shape()); }
  Value input(std::size_t index = 0) const { return {*graph_, node().inputs[index]}; }
  std::vector<Value> inputs() const;
  TensorType tensor_type() const { return {type(), shape()}; }

 private:
  Graph* graph_;
  NodeId id_;
};

using Values = std::vector<Value>;
/// Nothing stands for zero.
using Gradients = std::vector<std::optional<Value>>;

std::vector<NodeId> ids_of(const Values& values);

/// Adds a node that has results, and then a Result for each.
Values add_with_results(Graph& graph, Node node);

struct GraphFunction {
  struct Output {
    std::string name;
    NodeId node;
  };
  /// The value that a variable has when the function ends.
  struct Update {
    std::size_t variable;
    NodeId node;
  };

  std::string name;
  std::vector<Buffer> inputs = {};
  Graph graph = {};
  std::vector<Output> outputs = {};
  std::vector<Update> updates = {};
  /// These two are as in a tape's Function.
  bool internal = false;
  std::string kernel = {};
};

/// The variables that hold the random stream's place.
inline constexpr const char* kSeedName = "random.seed";
inline constexpr const char* kCounterName = "random.counter";

/// What a front end gives: functions that share variables.
struct Model {
  std::vector<Symbol> symbols;
  std::vector<Location> locations = {{}};
  /// Named weights and state, with their first values.
  std::vector<Buffer> variables;
  std::vector<GraphFunction> functions;
  /// As in a Tape.
  std::map<std::string, std::string> metadata = {};
};

/// The symbols that must have values before the node can be computed.
SymbolSet free_symbols(const Node& node);

/// For each node, whether one of `roots` depends on it.
std::vector<bool> ancestors_of(const Graph& graph, const std::vector<NodeId>& roots);

std::vector<NodeId> results_of(const GraphFunction& function);

/// Given a node whose inputs are already in the new graph, gives its value there.
using Rewriter = std::function<Value(Graph&, Node)>;

/// A new function with the nodes that the results need, each passed through `rewriter`.
GraphFunction rewritten(const GraphFunction& function, const Rewriter& rewriter);

/// Without the nodes that no result needs.
GraphFunction pruned(const GraphFunction& function);

}  // namespace tape::compiler
