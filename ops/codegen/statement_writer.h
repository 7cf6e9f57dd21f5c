// The statements, blocks and loops of a generated kernel, in any dialect.
#pragma once

#include "ops/codegen/kernel_printer.h"

namespace tape {

/// In loops that threads share, the variable `part` is a thread's number within its row.
class StatementWriter {
 public:
  StatementWriter(const Dialect& dialect, DType index_type) : dialect_(dialect), index_type_(index_type) {}

  const Dialect& dialect() const { return dialect_; }
  DType index_type() const { return index_type_; }
  std::string take_text() { return std::move(text_); }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }
  void statement(const std::string& text) { line(text + ";"); }

  void open(const std::string& heading) {
    line(heading + " {");
    ++depth_;
  }

  void close() {
    --depth_;
    line("}");
  }

  void define_index(const std::string& name, const std::string& value) {
    statement(dialect_.declare(index_type_, name, {}) + " = " + value);
  }

  void open_loop(const std::string& name, const std::string& start, const std::string& end,
                 const std::string& step, int unroll) {
    line(dialect_.unroll(unroll));
    open(fmt::format("for ({0} = {2}; {1} < {3}; {1} += {4})", dialect_.declare(index_type_, name, {}), name,
                     start, end, step));
  }

  /// A loop over `name` from `start + part` to `end`, whose turns the threads of a row take in rotation.
  /// `end` may differ between rows, and `bound`, which is no less, does not.
  void strided_loop(const std::string& name, const std::string& start, const std::string& end,
                    const std::string& bound, const std::string& step, const std::function<void()>& body) {
    if (!dialect_.needs_uniform_loops()) {
      open_loop(name, start.empty() ? "part" : start + " + part", end, step, 4);
      body();
      close();
      return;
    }
    open_loop(name + "_base", start.empty() ? "0" : start, bound, step, 4);
    define_index(name, name + "_base + part");
    open(fmt::format("if ({} < {})", name, end));
    body();
    close();
    close();
  }

  /// The same as loops that each take fewer visits at a time than the last, with no test between those.
  void batched_loop(const std::string& name, const std::string& start, const std::string& end,
                    const std::string& step, int batch, const std::function<void()>& body) {
    const std::string next = name + "_next";
    open("");
    define_index(next, start.empty() ? "part" : start + " + part");
    for (; batch > 0; batch = batch > 3 ? 2 : batch > 1 ? 1 : 0) {
      line(dialect_.unroll(1));
      open(fmt::format("for (; {0} + {1} * {2} < {3}; {0} += {4} * {2})", next, batch - 1, step, end, batch));
      fixed_loop("turn", batch, [&] {
        define_index(name, fmt::format("{} + turn * {}", next, step));
        body();
      });
      close();
    }
    close();
  }

  /// The arrays that such a loop indexes stay in registers only if it is unrolled.
  void fixed_loop(const std::string& name, int count, const std::function<void()>& body) {
    if (!dialect_.loop_constant(name, 0)) {
      open_loop(name, "0", std::to_string(count), "1", count);
      body();
      close();
      return;
    }
    for (int turn = 0; turn < count; ++turn) {
      open("");
      statement(*dialect_.loop_constant(name, turn));
      body();
      close();
    }
  }

 private:
  const Dialect& dialect_;
  DType index_type_;
  std::string text_;
  std::size_t depth_ = 1;
};

}  // namespace tape
