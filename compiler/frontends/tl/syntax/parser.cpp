#include <algorithm>
#include <map>
#include <utility>

#include "compiler/frontends/tl/syntax/jumps.h"
#include "compiler/frontends/tl/syntax/lexer.h"
#include "compiler/frontends/tl/syntax/syntax.h"

namespace tape::compiler {
namespace {

using Kind = Expression::Kind;

constexpr int kMaxSyntaxDepth = 200;

// Python's order, loosest first.
constexpr int kNotLevel = 3;
constexpr int kComparisonLevel = 4;
constexpr int kUnaryLevel = 11;

int level_of(const Token& token) {
  static const std::map<std::string_view, int> kLevels = {
      {"or", 1}, {"and", 2}, {"<", 4},   {"<=", 4}, {">", 4},  {">=", 4}, {"==", 4}, {"!=", 4},
      {"in", 4}, {"|", 5},   {"^", 6},   {"&", 7},  {"<<", 8}, {">>", 8}, {"+", 9},  {"-", 9},
      {"*", 10}, {"/", 10},  {"//", 10}, {"%", 10}, {"@", 10}, {"**", 12}};
  const auto found = kLevels.find(token.text);
  return found == kLevels.end() || token.kind == Token::Kind::String ? 0 : found->second;
}

class Parser {
 public:
  explicit Parser(const Source& source) : tokens_(tokenize(source)) {}

  Statements file() { return statements(true); }

 private:
  // ---------------------------------------------------------------------------------------- Tokens

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }
  bool at(std::string_view text, std::size_t ahead = 0) const {
    return peek(ahead).kind != Token::Kind::String && peek(ahead).text == text;
  }
  bool at_statement_end(std::size_t ahead = 0) const {
    return peek(ahead).kind == Token::Kind::LineEnd || peek(ahead).kind == Token::Kind::End || at("}", ahead);
  }

  bool accept(std::string_view text) {
    const bool found = at(text);
    next_ += found ? 1 : 0;
    return found;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const Token& token = peek();
    const std::string found = token.kind == Token::Kind::End ? "the end of the file"
                              : token.text == "\n"           ? "the end of the line"
                                                             : fmt::format("'{}'", token.text.substr(0, 40));
    fail_at(token.place, fmt::format("expected {}, found {}", wanted, found));
  }

  void expect(std::string_view text) {
    if (!accept(text)) {
      unexpected(fmt::format("'{}'", text));
    }
  }

  std::string name() {
    if (peek().kind != Token::Kind::Name) {
      unexpected("a name");
    }
    return take().text;
  }

  /// Calls `item` for each comma-separated item, up to and including `close`.
  template <typename Item>
  void items(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!at(close) && !accept(",")) {
        unexpected(fmt::format("',' or '{}'", close));
      }
    }
  }

  void check_depth(int depth) const {
    if (depth > kMaxSyntaxDepth) {
      fail_at(peek().place, fmt::format("this is nested more than {} deep", kMaxSyntaxDepth));
    }
  }

  // ----------------------------------------------------------------------------------- Expressions

  Expression finished(Expression expression) const {
    for (const Expression& part : expression.parts) {
      expression.depth = std::max(expression.depth, part.depth + 1);
    }
    check_depth(expression.depth);
    return expression;
  }

  template <typename... Parts>
  Expression node(Kind kind, const Place& place, std::string text, Parts... parts) const {
    Expression expression{kind, place, std::move(text)};
    (expression.parts.push_back(std::move(parts)), ...);
    return finished(std::move(expression));
  }

  Expression list(const Place& place) {
    Expression list{Kind::List, place};
    items("]", [&] {
      list.parts.push_back(expression());
      if (list.parts.size() == 1 && accept("for")) {
        list.kind = Kind::Comprehension;
        list.parts.push_back(targets());
        expect("in");
        list.parts.push_back(binary(1));
        list.parts.push_back(accept("if") ? binary(1) : Expression());
        if (!at("]")) {
          unexpected("']'");
        }
      }
    });
    return finished(std::move(list));
  }

  Expression primary() {
    const Token& token = peek();
    if (token.kind == Token::Kind::Name || token.kind == Token::Kind::Number ||
        token.kind == Token::Kind::String) {
      return node(token.kind == Token::Kind::Name     ? Kind::Name
                  : token.kind == Token::Kind::Number ? Kind::Number
                                                      : Kind::String,
                  token.place, take().text);
    }
    if (accept("(")) {
      Expression inside = at(")") ? node(Kind::List, token.place, "") : tuple();
      expect(")");
      return inside;
    }
    if (accept("[")) {
      return list(token.place);
    }
    if (accept("fn")) {
      return definition("fn", token.place, false);
    }
    if (!accept("...")) {
      unexpected("a value");
    }
    return node(Kind::Ellipsis, token.place, "");
  }

  Expression subscript() {
    const auto bound = [&] { return at(":") || at(",") || at("]") ? Expression() : expression(); };
    const Place place = peek().place;
    Expression start = at(":") ? Expression() : expression();
    if (!accept(":")) {
      return start;
    }
    Expression stop = bound();
    return node(Kind::Slice, place, "", std::move(start), std::move(stop),
                accept(":") ? bound() : Expression());
  }

  Expression argument() {
    if (peek().kind != Token::Kind::Name || !at("=", 1)) {
      return expression();
    }
    const Token& key = take();
    take();
    return node(Kind::Keyword, key.place, key.text, expression());
  }

  Expression postfix() {
    Expression value = primary();
    while (at("(") || at("[") || at(".")) {
      const Token& mark = take();
      if (mark.text == ".") {
        const Place place = peek().place;
        value = node(Kind::Attribute, place, name(), std::move(value));
        continue;
      }
      const bool calls = mark.text == "(";
      const Place place = calls ? value.place : mark.place;
      value = node(calls ? Kind::Call : Kind::Index, place, "", std::move(value));
      items(calls ? ")" : "]", [&] { value.parts.push_back(calls ? argument() : subscript()); });
      value = finished(std::move(value));
    }
    return value;
  }

  Expression binary(int least) {
    check_depth(++nesting_);
    const Token& first = peek();
    Expression left;
    if (at("-") || at("+") || at("~") || (at("not") && least <= kNotLevel)) {
      take();
      left =
          node(Kind::Unary, first.place, first.text, binary(first.text == "not" ? kNotLevel : kUnaryLevel));
    } else {
      left = postfix();
    }
    for (int level = level_of(peek()); level >= least; level = level_of(peek())) {
      const Token& mark = take();
      while (peek().text == "\n") {
        take();
      }
      left = node(Kind::Binary, mark.place, mark.text, std::move(left),
                  binary(mark.text == "**" ? kUnaryLevel : level + 1));
      if (level == kComparisonLevel && level_of(peek()) == level) {
        fail_at(peek().place, "comparisons do not chain; join them with 'and', or with '&' for tensors");
      }
    }
    --nesting_;
    return left;
  }

  Expression expression() {
    check_depth(++nesting_);
    Expression value = binary(1);
    if (const Place place = peek().place; accept("if")) {
      Expression condition = binary(1);
      expect("else");
      value = node(Kind::Conditional, place, "", std::move(condition), std::move(value), expression());
    }
    --nesting_;
    return value;
  }

  template <typename Item>
  Expression comma_separated(Item item) {
    Expression first = item();
    if (!at(",")) {
      return first;
    }
    const Place place = first.place;
    Expression all = node(Kind::List, place, "", std::move(first));
    while (accept(",") && !at(")")) {
      all.parts.push_back(item());
    }
    return finished(std::move(all));
  }

  Expression tuple() {
    return comma_separated([&] { return expression(); });
  }
  Expression targets() {
    return comma_separated([&] { return binary(kComparisonLevel + 1); });
  }

  // ------------------------------------------------------------------------------------ Statements

  void add_parameter(std::vector<Parameter>& parameters) {
    const bool variadic = accept("*");
    const Place place = peek().place;
    Parameter parameter{name(), place, variadic};
    if (std::ranges::count(parameters, parameter.name, &Parameter::name) > 0) {
      fail_at(place, fmt::format("'{}' is listed twice", parameter.name));
    }
    parameter.type = accept(":") ? expression() : Expression();
    parameter.default_value = accept("=") ? expression() : Expression();
    parameters.push_back(std::move(parameter));
  }

  Expression definition(std::string title, const Place& place, bool is_module) {
    Definition result{std::move(title), place, is_module};
    if (!is_module || at("(")) {
      expect("(");
      items(")", [&] { add_parameter(result.parameters); });
    }
    if (!is_module && accept("->")) {
      if (accept("(")) {
        items(")", [&] { add_parameter(result.results); });
      } else {
        add_parameter(result.results);
      }
    }
    const int outer_loops = std::exchange(loops_, 0);
    result.body = block();
    loops_ = outer_loops;
    return {Kind::Function, place, "", {}, std::make_shared<const Definition>(std::move(result))};
  }

  Statements block(bool top_level = false) {
    expect("{");
    Statements body = statements(top_level);
    expect("}");
    return body;
  }

  Statement branch(const Place& place, bool top_level) {
    check_depth(++nesting_);
    Statement statement{Statement::Kind::If, place, {expression()}, "", block(top_level)};
    next_ += at("\n") && (at("else", 1) || (at("elif", 1) && !at("=", 2))) ? 1 : 0;
    if (at("elif")) {
      statement.alternative = {branch(take().place, top_level)};
    } else if (accept("else")) {
      statement.alternative = at("if") ? Statements{branch(take().place, top_level)} : block(top_level);
    }
    --nesting_;
    return statement;
  }

  Statement loop(Statement head) {
    ++loops_;
    head.body = block();
    --loops_;
    replace_jumps(head);
    return head;
  }

  Statement dimension(const Place& place) {
    Expression lower;
    if (peek().kind == Token::Kind::Number) {
      lower = primary();
      expect("<=");
    }
    std::string title = name();
    expect("<=");
    return {Statement::Kind::Dim, place, {std::move(lower), expression()}, std::move(title)};
  }

  Statement import(const Place& place) {
    const bool is_computed = at("(");
    Expression file = is_computed ? node(Kind::List, place, "", primary()) : primary();
    if (file.kind != Kind::Name && ((file.kind != Kind::String && !is_computed) || !at("as"))) {
      fail_at(file.place, "write `import NAME`, or `import \"FILE.tl\" as NAME`");
    }
    std::string title = accept("as") ? name() : file.text;
    return {Statement::Kind::Import, place, {std::move(file)}, std::move(title)};
  }

  /// `dim` is a keyword only here, since it is also PyTorch's name for an axis.
  std::optional<Statement> declaration(const Place& place) {
    if (at("dim") && (peek(1).kind == Token::Kind::Name || peek(1).kind == Token::Kind::Number)) {
      take();
      return dimension(place);
    }
    if (accept("import")) {
      return import(place);
    }
    if (accept("const")) {
      std::string title = name();
      expect("=");
      return Statement{Statement::Kind::Const, place, {expression()}, std::move(title)};
    }
    if (accept("export")) {
      expect("fn");
      const Place named = peek().place;
      return Statement{Statement::Kind::Export, place, {definition(name(), named, false)}};
    }
    return std::nullopt;
  }

  Statement assignment(const Place& place) {
    Expression target = tuple();
    if (accept("=")) {
      return {Statement::Kind::Assign, place, {std::move(target), tuple()}};
    }
    if (at("+=") || at("-=") || at("*=") || at("/=")) {
      const Token& mark = take();
      return {Statement::Kind::Assign,
              place,
              {target, node(Kind::Binary, mark.place, mark.text.substr(0, 1), target, expression())}};
    }
    if (target.kind != Kind::Call && at_statement_end()) {
      fail_at(place,
              "this value is not used; to continue a line, end it with the operator or use parentheses");
    }
    return {Statement::Kind::Evaluate, place, {std::move(target)}};
  }

  Statement statement(bool top_level) {
    const Place place = peek().place;
    if (std::optional<Statement> declared = declaration(place)) {
      if (!top_level) {
        fail_at(place, "this belongs at the top level of the file");
      }
      return std::move(*declared);
    }
    if (at("module") || at("fn")) {
      const bool is_module = take().text == "module";
      const Token& title = peek();
      return {Statement::Kind::Assign,
              place,
              {node(Kind::Name, title.place, name()), definition(title.text, title.place, is_module)}};
    }
    if (accept("return")) {
      return {Statement::Kind::Return, place, {at_statement_end() ? Expression() : tuple()}};
    }
    if (accept("assert")) {
      return {Statement::Kind::Assert, place, {expression(), accept(",") ? expression() : Expression()}};
    }
    if (accept("for")) {
      Expression target = targets();
      expect("in");
      return loop({Statement::Kind::For, place, {std::move(target), expression()}});
    }
    if (accept("while")) {
      return loop({Statement::Kind::While, place, {expression()}});
    }
    if ((at("break") || at("continue")) && at_statement_end(1)) {
      if (loops_ == 0) {
        fail_at(place, fmt::format("'{}' belongs in a loop", peek().text));
      }
      return {take().text == "break" ? Statement::Kind::Break : Statement::Kind::Continue, place};
    }
    return accept("if") ? branch(place, top_level) : assignment(place);
  }

  Statements statements(bool top_level) {
    check_depth(++nesting_);
    Statements all;
    while (peek().kind != Token::Kind::End && !at("}")) {
      if (peek().kind == Token::Kind::LineEnd) {
        take();
        continue;
      }
      all.push_back(statement(top_level));
      if (!at_statement_end()) {
        unexpected("the end of the line");
      }
    }
    --nesting_;
    return all;
  }

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int nesting_ = 0;
  /// Those of the innermost function that are open.
  int loops_ = 0;
};

}  // namespace

Statements parse_source(const Source& source) { return Parser(source).file(); }

}  // namespace tape::compiler
