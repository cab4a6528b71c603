#include <charconv>
#include <utility>

#include "formats/limits.h"
#include "frontends/torchscript/lexer.h"
#include "frontends/torchscript/syntax.h"
#include "support/text.h"

namespace opcast::script {
namespace {

using Kind = Expression::Kind;

class Parser {
 public:
  explicit Parser(SourceFile& file) : file_(file), tokens_(tokenise(file.text, file.record)) {}

  void run(const std::string& package) {
    while (peek().kind != Token::Kind::End) {
      if (accept("class")) {
        const std::string name = word();
        file_.classes[name] = class_body(cat(package, ".", name));
      } else if (at("def")) {
        Function parsed = function();
        file_.functions[parsed.name] = std::move(parsed);
      } else if (at("import") || at("op_version_set")) {
        skip_line();
      } else {
        expected("a class or a function");
      }
    }
  }

 private:
  // Bounds the tree's depth, and with it every recursion over the tree.
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : parser_(parser), outer_(parser.depth_) { deepen(); }
    ~Nesting() { parser_.depth_ = outer_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    void deepen() {
      if (++parser_.depth_ > limits::kNesting) parser_.fail("the code is nested too deeply");
    }

   private:
    Parser& parser_;
    size_t outer_;
  };

  const Token& peek() const { return tokens_[at_]; }

  const Token& take() {
    if (peek().kind == Token::Kind::End) fail("the code ends too early");
    return tokens_[at_++];
  }

  bool at(std::string_view text) const {
    return peek().kind != Token::Kind::String && peek().text == text;
  }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    take();
    return true;
  }

  bool accept(Token::Kind kind) {
    if (peek().kind != kind) return false;
    take();
    return true;
  }

  [[noreturn]] void fail(const std::string& what) const {
    syntax_error(file_.record, peek().line, what);
  }

  [[noreturn]] void expected(const std::string& what) const {
    fail(cat("expected ", what, peek().text.empty() ? "" : ", not ", peek().text.substr(0, 60)));
  }

  void expect(std::string_view text) {
    if (!accept(text)) expected(cat("'", text, "'"));
  }

  std::string word() {
    if (peek().kind != Token::Kind::Word) expected("a name");
    return take().text;
  }

  void end_line() {
    if (!accept(Token::Kind::Newline)) expected("the end of the line");
  }

  void skip_line() {
    while (!accept(Token::Kind::Newline)) take();
  }

  // Takes the colon. A class with nothing in it has no indented block.
  bool open_block() {
    expect(":");
    end_line();
    return accept(Token::Kind::Indent);
  }

  Class class_body(std::string name) {
    Class result;
    result.name = std::move(name);
    if (accept("(")) {
      result.base = word();
      expect(")");
    }
    if (!open_block()) return result;
    while (!accept(Token::Kind::Dedent)) {
      if (at("def")) {
        Function method = function();
        result.methods[method.name] = std::move(method);
      } else if (at("pass") || at("@")) {
        skip_line();
      } else {
        result.fields.push_back(field());
        end_line();
      }
    }
    return result;
  }

  // A name that is no identifier is declared as __annotations__["0"] = T.
  Variable field() {
    Variable result = variable();
    if (!accept("[")) return result;
    result.name = take().text;
    expect("]");
    expect("=");
    result.type = expression();
    return result;
  }

  Variable variable() {
    Variable result;
    result.name = word();
    if (accept(":")) result.type = expression();
    if (accept("=")) result.value = expression();
    return result;
  }

  Function function() {
    expect("def");
    Function result;
    result.name = word();
    result.file = &file_;
    expect("(");
    while (!accept(")")) {
      if (!accept("*")) result.parameters.push_back(variable());
      if (!at(")")) expect(",");
    }
    if (accept("->")) expression();
    result.body = block();
    return result;
  }

  Block block() {
    const Nesting nesting(*this);
    if (!open_block()) expected("an indented block");
    Block result;
    while (!accept(Token::Kind::Dedent)) {
      if (accept("pass")) {
        end_line();
      } else if (at("def")) {
        inline_task(result);
      } else {
        result.push_back(statement());
      }
    }
    return result;
  }

  // A nested function is the task of the `fork` that follows. It runs at once, and its name holds
  // its result.
  void inline_task(Block& into) {
    Function task = function();
    for (Statement& step : task.body) {
      if (step.kind == Statement::Kind::Return) {
        step.kind = Statement::Kind::Assign;
        step.target = start(Kind::Name);
        step.target->text = task.name;
      }
      into.push_back(std::move(step));
    }
  }

  Statement statement() {
    Statement result;
    result.offset = peek().offset;
    result.line = peek().line;
    if (accept("if")) {
      result.kind = Statement::Kind::If;
      result.value = expression();
      result.body = block();
      if (accept("else")) result.otherwise = block();
    } else if (accept("for")) {
      result.kind = Statement::Kind::For;
      result.target = primary();
      expect("in");
      expect("range");
      result.value = primary();
      result.body = block();
    } else if (at("while") || at("with")) {
      result.kind = take().text == "while" ? Statement::Kind::While : Statement::Kind::With;
      result.value = expression();
      if (accept("as")) result.target = primary();
      result.body = block();
    } else {
      simple_statement(result);
    }
    return result;
  }

  void simple_statement(Statement& result) {
    if (accept("return")) result.kind = Statement::Kind::Return;
    result.value = expression_list();
    if (result.kind == Statement::Kind::Evaluate) {
      if (accept(":")) expression();
      if (accept("=")) {
        result.kind = Statement::Kind::Assign;
        result.target = std::exchange(result.value, expression_list());
      }
    }
    end_line();
  }

  Expression start(Kind kind) const {
    Expression result;
    result.kind = kind;
    result.offset = peek().offset;
    return result;
  }

  // One expression, or a tuple without brackets.
  Expression expression_list() {
    Expression first = expression();
    if (!at(",")) return first;
    Expression tuple = start(Kind::Tuple);
    tuple.operands.push_back(std::move(first));
    while (accept(",") && !at("=") && !at(")") && peek().kind != Token::Kind::Newline) {
      tuple.operands.push_back(expression());
    }
    return tuple;
  }

  Expression expression() {
    Nesting nesting(*this);
    Expression result = primary();
    while (at(".") || at("(") || at("[")) {
      nesting.deepen();
      Expression outer = start(at(".") ? Kind::Attribute : at("(") ? Kind::Call : Kind::Subscript);
      take();
      outer.offset = result.offset;
      outer.operands.push_back(std::move(result));
      if (outer.kind == Kind::Attribute) {
        outer.text = word();
      } else {
        items(outer, outer.kind == Kind::Call ? ")" : "]");
      }
      result = std::move(outer);
    }
    return result;
  }

  void items(Expression& into, std::string_view close) {
    while (!accept(close)) {
      Expression item = expression();
      if (into.kind == Kind::Call && item.kind == Kind::Name && accept("=")) {
        item.kind = Kind::Keyword;
        item.operands.push_back(expression());
      }
      into.operands.push_back(std::move(item));
      if (into.kind == Kind::Dict) {
        expect(":");
        into.operands.push_back(expression());
      }
      if (!at(close)) expect(",");
    }
  }

  Expression primary() {
    if (at("-") || peek().kind == Token::Kind::Number) return number();
    if (accept("(")) {
      Expression inner = at(")") ? start(Kind::Tuple) : expression_list();
      expect(")");
      return inner;
    }
    Expression result = start(Kind::Name);
    if (accept("[")) {
      result.kind = Kind::List;
      items(result, "]");
    } else if (accept("{")) {
      result.kind = Kind::Dict;
      items(result, "}");
    } else if (peek().kind == Token::Kind::String) {
      result.kind = Kind::String;
      result.text = take().text;
    } else {
      result.text = word();
    }
    return result;
  }

  // The only arithmetic in the code is a complex literal's: 1. - 2.j
  Expression number() {
    Expression result = signed_number();
    if (!at("+") && !at("-")) return result;
    accept("+");
    Expression sum = signed_number();
    if (sum.kind != Kind::Complex) expected("an imaginary number");
    sum.real = result.kind == Kind::Int ? static_cast<double>(result.integer) : result.real;
    return sum;
  }

  Expression signed_number() {
    Expression result = start(Kind::Float);
    std::string text = accept("-") ? "-" : "";
    text += take().text;
    const bool imaginary = text.ends_with('j');
    if (imaginary) text.pop_back();
    const char* end = text.data() + text.size();
    std::from_chars_result parsed{};
    if (imaginary) {
      result.kind = Kind::Complex;
      parsed = std::from_chars(text.data(), end, result.imaginary);
    } else if (text.find_first_not_of("-0123456789") == std::string::npos) {
      result.kind = Kind::Int;
      parsed = std::from_chars(text.data(), end, result.integer);
    } else {
      parsed = std::from_chars(text.data(), end, result.real);
    }
    if (parsed.ec != std::errc() || parsed.ptr != end) fail(text.substr(0, 60) + " is no number");
    return result;
  }

  SourceFile& file_;
  std::vector<Token> tokens_;
  size_t at_ = 0;
  size_t depth_ = 0;
};

}  // namespace

void parse_source(SourceFile& file, const std::string& package) { Parser(file).run(package); }

}  // namespace opcast::script
