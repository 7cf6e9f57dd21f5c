#include "ops/portable/tiled_product.h"

#include <algorithm>
#include <array>

namespace tape::portable {
namespace {

constexpr std::int64_t kMostElements = (std::int64_t{1} << 31) - (std::int64_t{1} << 24);
constexpr Bytes kSharedBytes = 16384;
constexpr std::string_view kMembers = "xyzw";

/// A square of `side` by `side` threads, each of which sums a square of `quads` by `quads` patches. A patch
/// is 4 by 4 elements. To stage a slice, half of the threads fetch one patch each of either operand.
struct Tiling {
  int side;
  int quads;

  int threads() const { return side * side; }
  int edge_quads() const { return side * quads; }
  int edge() const { return 4 * edge_quads(); }
  int depth_quads() const { return threads() / 2 / edge_quads(); }
  int depth() const { return 4 * depth_quads(); }
  /// Of one operand's slice, which is held with the depth as its outer axis.
  int slice_quads() const { return depth() * edge_quads(); }
};

/// One of the three matrices. A patch is indexed by a position along `down` and one along `across`.
struct Matrix {
  struct Axis {
    std::string extent;
    std::string stride;
    /// Whether one aligned access moves four neighbours.
    bool in_quads;
  };
  std::string pointer;
  std::string start;
  Axis down;
  Axis across;
};

class ProductPrinter {
 public:
  ProductPrinter(const Block& block, DType type, Tiling tiling, const PortableDialect& dialect)
      : block_(block), type_(type), tiling_(tiling), dialect_(dialect) {}

  PrintedKernel print(const Matmul& matmul) {
    number("rows", matmul.product.shape[1]);
    number("columns", matmul.product.shape[2]);
    number("length", matmul.left.shape[2]);
    locate_tile();
    const Matrix left = matrix("left", matmul.left, {2, "length"}, {1, "rows"});
    const Matrix right = matrix("right", matmul.right, {1, "length"}, {2, "columns"});
    const Matrix product = matrix("product", matmul.product, {1, "rows"}, {2, "columns"});
    locate_patch(left, right);
    for_each_sum([&](int row, int quad) {
      statement("{} = {}", dialect_.declare_quad(type_, sum(row, quad)), dialect_.quad(type_, zero()));
    });
    statement("{}", dialect_.declare(type_, "fetched", {4, 4}));
    // Each turn fetches one slice, and works on the one before while the loads are on their way.
    line("for ({} = 0; slice < length + {depth}; slice += {depth}) {{",
         dialect_.declare(DType::I32, "slice", {}), fmt::arg("depth", tiling_.depth()));
    for_own_operand(left, right, [&](const Matrix& operand) { fetch(operand); });
    line("if (slice > 0) {{");
    multiply();
    line("}}");
    statement("{}", dialect_.barrier());
    for_own_operand(left, right, [&](const Matrix& operand) { stage(operand); });
    statement("{}", dialect_.barrier());
    line("}}");
    store(product);
    printed_.shared = dialect_.share_quads(type_, "slices", 2 * tiling_.slice_quads());
    printed_.group_threads = tiling_.threads();
    return std::move(printed_);
  }

 private:
  using AxisName = std::pair<int, std::string>;

  template <typename... Arguments>
  void line(std::string_view format, const Arguments&... arguments) {
    printed_.body += "  " + fmt::format(fmt::runtime(format), arguments...) + "\n";
  }

  template <typename... Arguments>
  void statement(std::string_view format, const Arguments&... arguments) {
    line(std::string(format) + ";", arguments...);
  }

  template <typename... Arguments>
  std::string define(const std::string& name, std::string_view format, const Arguments&... arguments) {
    statement(dialect_.declare(DType::I32, name, {}) + " = " + std::string(format), arguments...);
    return name;
  }

  std::string number(const std::string& name, const Size& size) {
    printed_.parameters.push_back(
        {KernelParameter::Kind::Number, "given_" + name, size.evaluate(block_.symbols)});
    return define(name, "{}", dialect_.cast(DType::I32, DType::I64, "given_" + name));
  }

  std::string zero() const { return dialect_.literal(Scalar::of(type_, 0)); }
  static std::string sum(int row, int quad) { return fmt::format("sum{}_{}", row, quad); }

  void for_each_sum(const std::function<void(int, int)>& visit) const {
    for (int row = 0; row < 4 * tiling_.quads; ++row) {
      for (int quad = 0; quad < tiling_.quads; ++quad) {
        visit(row, quad);
      }
    }
  }

  bool lies_in_quads(const View& view, int axis) const {
    const auto whole = [&](const Size& size) { return size.evaluate(block_.symbols) % 4 == 0; };
    return view.strides[axis] == 1 && whole(view.shape[axis]) && whole(view.offset) &&
           whole(view.strides[3 - axis]) && (view.shape[0] == 1 || whole(view.strides[0]));
  }

  Matrix matrix(const std::string& name, const View& view, const AxisName& down, const AxisName& across) {
    const bool written = name == "product";
    const bool quads_across = lies_in_quads(view, across.first);
    const bool quads_down = !quads_across && !written && lies_in_quads(view, down.first);
    const auto axis = [&](const AxisName& which, bool in_quads) {
      return Matrix::Axis{which.second,
                          in_quads ? "1" : number(name + "_along_" + which.second, view.strides[which.first]),
                          in_quads};
    };
    const std::string offset = number(name + "_offset", view.offset);
    const std::string batch_stride = number(name + "_batch", view.strides[0]);
    printed_.parameters.push_back(
        {KernelParameter::Kind::Buffer, name, view.buffer, type_, written,
         bytes_of(type_, evaluate(block_.buffers[view.buffer].shape, block_.symbols)),
         quads_across || quads_down ? 4 : 1});
    return {name, define(name + "_start", "{} + batch * {}", offset, batch_stride), axis(down, quads_down),
            axis(across, quads_across)};
  }

  void locate_tile() {
    const int edge = tiling_.edge();
    define("tiles_down", "(rows + {}) / {}", edge - 1, edge);
    define("tiles_across", "(columns + {}) / {}", edge - 1, edge);
    define("first_column", "group % tiles_across * {}", edge);
    define("first_row", "group / tiles_across % tiles_down * {}", edge);
    define("batch", "group / tiles_across / tiles_down");
    define("own_column", "thread % {}", tiling_.side);
    define("own_row", "thread / {}", tiling_.side);
  }

  void for_own_operand(const Matrix& left, const Matrix& right,
                       const std::function<void(const Matrix&)>& work) {
    line("if (thread < {}) {{", tiling_.threads() / 2);
    work(left);
    line("}} else {{");
    work(right);
    line("}}");
  }

  /// Neighbouring threads take neighbouring patches along the axis that is contiguous.
  void locate_patch(const Matrix& left, const Matrix& right) {
    define("fetcher", "thread % {}", tiling_.threads() / 2);
    for (const char* name : {"patch_down", "patch_across", "staged_at"}) {
      define(name, "0");
    }
    for_own_operand(left, right, [&](const Matrix& operand) {
      const bool is_left = &operand == &left;
      const bool along_depth = operand.down.in_quads;
      const int count = along_depth ? tiling_.depth_quads() : tiling_.edge_quads();
      statement("patch_down = fetcher {} {} * 4", along_depth ? '%' : '/', count);
      statement("patch_across = fetcher {} {}", along_depth ? '/' : '%', count);
      statement("staged_at = {} + patch_down * {} + patch_across", is_left ? 0 : tiling_.slice_quads(),
                tiling_.edge_quads());
      statement("patch_across = {} + patch_across * 4", is_left ? "first_row" : "first_column");
    });
  }

  /// Opens a block that runs if the element is inside the matrix, and gives the element's offset.
  std::string open_element(const Matrix& matrix, const std::string& down, const std::string& across) {
    line("if ({} < {} && {} < {}) {{", down, matrix.down.extent, across, matrix.across.extent);
    return fmt::format("{} + ({}) * {} + ({}) * {}", matrix.start, down, matrix.down.stride, across,
                       matrix.across.stride);
  }

  /// The inner index of `fetched` runs along the axis that lies in quads.
  void fetch(const Matrix& operand) {
    const bool in_quads = operand.down.in_quads || operand.across.in_quads;
    for (int outer = 0; outer < 4; ++outer) {
      for (int inner = 0; inner < 4; ++inner) {
        statement("fetched[{}][{}] = {}", outer, inner, zero());
      }
      for (int inner = 0; inner < (in_quads ? 1 : 4); ++inner) {
        const std::string offset = open_element(
            operand, fmt::format("slice + patch_down + {}", operand.down.in_quads ? inner : outer),
            fmt::format("patch_across + {}", operand.down.in_quads ? outer : inner));
        const std::string target = fmt::format("fetched[{}]", outer);
        statement("{}", in_quads ? dialect_.load_vector(type_, 4, target, operand.pointer, offset)
                                 : fmt::format("{}[{}] = {}", target, inner,
                                               dialect_.load(type_, operand.pointer, offset)));
        line("}}");
      }
    }
  }

  void stage(const Matrix& operand) {
    for (int down = 0; down < 4; ++down) {
      const std::string values = join(std::array{0, 1, 2, 3}, ", ", [&](int across) {
        return operand.down.in_quads ? fmt::format("fetched[{}][{}]", across, down)
                                     : fmt::format("fetched[{}][{}]", down, across);
      });
      statement("slices[staged_at + {}] = {}", down * tiling_.edge_quads(), dialect_.quad(type_, values));
    }
  }

  /// A thread's patches lie `side` apart, so that neighbouring threads read neighbouring quads.
  void multiply() {
    for (int copy = 0; copy < (dialect_.unrolls() ? tiling_.depth() : 1); ++copy) {
      if (dialect_.unrolls()) {
        line("{{");
        define("level", "{}", copy * tiling_.edge_quads());
      } else {
        line("for ({} = 0; level < {}; level += {}) {{", dialect_.declare(DType::I32, "level", {}),
             tiling_.slice_quads(), tiling_.edge_quads());
      }
      for (int quad = 0; quad < tiling_.quads; ++quad) {
        const int at = quad * tiling_.side;
        statement("{} = slices[own_row + level + {}]", dialect_.declare_quad(type_, fmt::format("a{}", quad)),
                  at);
        statement("{} = slices[own_column + level + {}]",
                  dialect_.declare_quad(type_, fmt::format("b{}", quad)), at + tiling_.slice_quads());
      }
      for_each_sum([&](int row, int quad) {
        statement("{0} = fma({1}, b{2}, {0})", sum(row, quad),
                  dialect_.quad(type_, fmt::format("a{}.{}", row / 4, kMembers[row % 4])), quad);
      });
      line("}}");
    }
  }

  void store(const Matrix& product) {
    const bool in_quads = product.across.in_quads;
    for_each_sum([&](int row, int quad) {
      for (int lane = 0; lane < 4; ++lane) {
        statement("fetched[0][{}] = {}.{}", lane, sum(row, quad), kMembers[lane]);
      }
      for (int lane = 0; lane < (in_quads ? 1 : 4); ++lane) {
        const std::string offset = open_element(
            product, fmt::format("first_row + own_row * 4 + {}", row / 4 * 4 * tiling_.side + row % 4),
            fmt::format("first_column + own_column * 4 + {}", quad * 4 * tiling_.side + lane));
        statement("{}", in_quads ? dialect_.store_vector(type_, 4, product.pointer, offset, "fetched[0]")
                                 : dialect_.store(type_, product.pointer, offset,
                                                  fmt::format("fetched[0][{}]", lane)));
        line("}}");
      }
    });
  }

  const Block& block_;
  DType type_;
  Tiling tiling_;
  const PortableDialect& dialect_;
  PrintedKernel printed_;
};

}  // namespace

std::optional<PrintedKernel> print_tiled_product(const Matmul& matmul, const Block& block,
                                                 const GpuLimits& limits, const PortableDialect& dialect) {
  const DType type = block.buffers[matmul.product.buffer].type;
  const Shape shape = evaluate(matmul.product.shape, block.symbols);
  const std::int64_t length = matmul.left.shape[2].evaluate(block.symbols);
  const bool too_large =
      length > kMostElements ||
      std::ranges::any_of(std::array{&matmul.left, &matmul.right, &matmul.product}, [&](const View* view) {
        return count_of(evaluate(block.buffers[view->buffer].shape, block.symbols)) > kMostElements;
      });
  if (too_large || shape[0] == 0 || std::min({shape[1], shape[2], length}) < 8) {
    return std::nullopt;
  }
  std::optional<Tiling> chosen;
  std::int64_t groups = 0;
  // The largest tiles that are mostly filled and still keep the whole device busy.
  for (const Tiling tiling : {Tiling{16, 2}, Tiling{16, 1}, Tiling{8, 1}}) {
    if (tiling.threads() <= limits.max_group_threads &&
        8 * tiling.slice_quads() * bytes_of(compute_type(type)) <= kSharedBytes) {
      chosen = tiling;
      groups = shape[0] * divide_rounding_up(shape[1], tiling.edge()) *
               divide_rounding_up(shape[2], tiling.edge());
      if (groups >= limits.multiprocessors && std::min(shape[1], shape[2]) > tiling.edge() / 2) {
        break;
      }
    }
  }
  // A reduction can share one long sum among many groups.
  if (!chosen || (length >= 4096 && groups * 8 <= std::max(limits.multiprocessors, 8))) {
    return std::nullopt;
  }
  PrintedKernel printed = ProductPrinter(block, type, *chosen, dialect).print(matmul);
  printed.groups = groups;
  return printed;
}

}  // namespace tape::portable
