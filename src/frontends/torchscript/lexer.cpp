#include "frontends/torchscript/lexer.h"

#include <utility>

#include "support/error.h"
#include "support/scan.h"

namespace opcast::script {
namespace {

constexpr size_t kMaxTokens = 5'000'000;

bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
         static_cast<unsigned char>(c) >= 0x80;
}

class Lexer {
 public:
  Lexer(std::string_view text, const std::string& file) : text_(text), file_(file) {}

  std::vector<Token> run() {
    while (at_ < text_.size()) logical_line();
    for (; indents_.size() > 1; indents_.pop_back()) add(Token::Kind::Dedent, at_);
    add(Token::Kind::End, at_);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\n';
  }

  void add(Token::Kind kind, size_t offset, std::string text = {}) {
    if (tokens_.size() == kMaxTokens)
      syntax_error(file_, line_, cat("the code is past the limit of ", kMaxTokens, " tokens"));
    tokens_.push_back({kind, std::move(text), offset, line_});
  }

  void add_since(Token::Kind kind, size_t start) {
    add(kind, start, std::string(text_.substr(start, at_ - start)));
  }

  void skip_blanks() {
    while (peek() == ' ' || peek() == '\t' || peek() == '\r') ++at_;
    if (peek() != '#') return;
    while (peek() != '\n') ++at_;
  }

  // A line, and those that an open bracket joins to it.
  void logical_line() {
    const size_t start = at_;
    skip_blanks();
    if (peek() != '\n') {
      indent_to(at_ - start);
      while (at_ < text_.size() && (peek() != '\n' || open_brackets_ > 0)) {
        token();
        skip_blanks();
      }
      add(Token::Kind::Newline, at_);
    }
    ++at_;
    ++line_;
  }

  void indent_to(size_t width) {
    if (width > indents_.back()) {
      indents_.push_back(width);
      add(Token::Kind::Indent, at_);
    }
    for (; width < indents_.back(); indents_.pop_back()) add(Token::Kind::Dedent, at_);
    if (width != indents_.back()) syntax_error(file_, line_, "the indentation matches no block");
  }

  void token() {
    const size_t start = at_;
    const char c = peek();
    if (c == '\n') {
      ++at_;
      ++line_;
    } else if (is_letter(c)) {
      while (is_letter(peek()) || is_digit(peek())) ++at_;
      add_since(Token::Kind::Word, start);
    } else if (is_digit(c)) {
      number();
    } else if (c == '"' || c == '\'') {
      quoted();
    } else {
      if (c == '(' || c == '[' || c == '{') ++open_brackets_;
      if (c == ')' || c == ']' || c == '}') --open_brackets_;
      at_ += c == '-' && peek(1) == '>' ? 2 : 1;
      add_since(Token::Kind::Symbol, start);
    }
  }

  void number() {
    const size_t start = at_;
    while (is_digit(peek()) || peek() == '.') ++at_;
    if (peek() == 'e' || peek() == 'E') {
      at_ += peek(1) == '-' || peek(1) == '+' ? 2 : 1;
      while (is_digit(peek())) ++at_;
    }
    if (peek() == 'j') ++at_;
    add_since(Token::Kind::Number, start);
  }

  void quoted() {
    const size_t start = at_;
    const char quote = text_[at_++];
    std::string value;
    while (peek() != quote) {
      if (peek() == '\n') syntax_error(file_, line_, "a string does not end");
      const char c = text_[at_++];
      value += c == '\\' ? escape() : c;
    }
    ++at_;
    add(Token::Kind::String, start, std::move(value));
  }

  // PyTorch writes C's escapes, with three octal digits for other bytes.
  char escape() {
    if (is_digit(peek())) {
      int code = 0;
      for (int i = 0; i < 3 && is_digit(peek()); ++i) code = code * 8 + (text_[at_++] - '0');
      return static_cast<char>(code);
    }
    const char c = peek();
    ++at_;
    const size_t known = std::string_view("abfnrtv").find(c);
    return known == std::string_view::npos ? c : "\a\b\f\n\r\t\v"[known];
  }

  std::string_view text_;
  const std::string& file_;
  std::vector<Token> tokens_;
  std::vector<size_t> indents_{0};
  size_t at_ = 0;
  int64_t line_ = 1;
  int64_t open_brackets_ = 0;
};

}  // namespace

std::vector<Token> tokenise(std::string_view text, const std::string& file) {
  return Lexer(text, file).run();
}

void syntax_error(const std::string& file, int64_t line, const std::string& what) {
  throw FormatError(cat("cannot read the TorchScript code in ", printable(file), ", line ", line,
                        ": ", printable(what)));
}

}  // namespace opcast::script
