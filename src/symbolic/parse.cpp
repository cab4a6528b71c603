#include "symbolic/parse.h"

#include <cctype>
#include <map>

#include "support/error.h"
#include "support/scan.h"

namespace opcast {
namespace {

using SymbolTable = std::function<Dim(const std::string&)>;
using Combine = Dim (*)(const Dim&, const Dim&);

Dim power(const Dim& base, const Dim& exponent) {
  constexpr int64_t kHighest = 62;
  require(exponent.is_static() && exponent.value() >= 0 && exponent.value() <= kHighest,
          "the exponent is not a small constant");
  return product(Dims(static_cast<size_t>(exponent.value()), base));
}

// Each is folded over its arguments from the left.
Combine function_named(std::string_view name) {
  static const std::map<std::string_view, Combine> functions = {{"Add", operator+ },
                                                                 {"Mul", operator* },
                                                                  {"Pow", power},
                                                                  {"PowByNatural", power},
                                                                  {"FloorDiv", floor_div},
                                                                  {"CleanDiv", floor_div},
                                                                  {"floordiv", floor_div},
                                                                  {"CeilDiv", ceil_div},
                                                                  {"Mod", mod},
                                                                  {"PythonMod", mod},
                                                                  {"mod", mod},
                                                                  {"Min", min},
                                                                  {"min", min},
                                                                  {"Max", max},
                                                                  {"max", max},
                                                                  {"broadcast", broadcast}};
  const auto found = functions.find(name);
  if (found == functions.end()) decline(cat(name, " is not an integer function"));
  return found->second;
}

class Parser {
 public:
  Parser(std::string_view text, const SymbolTable& symbol) : rest_(text), symbol_(symbol) {}

  Dim whole() {
    Dim dim = sum();
    skip_spaces();
    require(rest_.empty(), "there is text after its end");
    return dim;
  }

 private:
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) decline(cat("a ", token, " is missing"));
  }

  std::string_view take_until(char end) {
    const size_t length = rest_.find(end);
    require(length != std::string_view::npos, "it ends early");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  std::string_view word() {
    skip_spaces();
    size_t length = 0;
    for (; length < rest_.size(); ++length) {
      const auto letter = static_cast<unsigned char>(rest_[length]);
      if (std::isalnum(letter) == 0 && letter < 0x80 &&
          std::string_view("_?$#@.").find(rest_[length]) == std::string_view::npos) {
        break;
      }
    }
    require(length > 0, "a number or a name is missing");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return text;
  }

  Dim sum() {
    Dim result = term();
    while (true) {
      if (take("+")) {
        result = result + term();
      } else if (take("-")) {
        result = result - term();
      } else {
        return result;
      }
    }
  }

  Dim term() {
    Dim result = factor();
    while (true) {
      if (take("*")) {
        result = result * factor();
      } else if (take("//")) {
        result = floor_div(result, factor());
      } else if (take("%")) {
        result = mod(result, factor());
      } else {
        return result;
      }
    }
  }

  Dim factor() {
    constexpr int kDeepest = 200;
    require(++depth_ <= kDeepest, "it is nested too deeply");
    Dim result = take("-") ? -factor() : primary();
    if (take("**")) result = power(result, factor());
    --depth_;
    return result;
  }

  Dim primary() {
    if (take("(")) return closed(sum());
    const std::string_view name = word();
    if (is_digit(name[0])) return number(name);
    if (!take("(")) return symbol_(std::string(name));
    if (name == "Integer" || name == "Identity") return closed(sum());
    if (name == "Symbol") {
      expect("'");
      const std::string quoted(take_until('\''));
      take_until(')');  // sympy's assumptions, which the symbol's range supersedes
      return symbol_(quoted);
    }
    const Combine combine = function_named(name);
    Dim result = sum();
    while (take(",")) result = combine(result, sum());
    return closed(result);
  }

  Dim closed(Dim inside) {
    expect(")");
    return inside;
  }

  // Unsigned, so that the lowest int64 can be written with a minus sign.
  static Dim number(std::string_view digits) {
    const std::optional<uint64_t> value = parse_number<uint64_t>(digits);
    if (!value || *value > uint64_t{1} << 63U) decline("a number is not an int64");
    return static_cast<int64_t>(*value);
  }

  std::string_view rest_;
  const SymbolTable& symbol_;
  int depth_ = 0;
};

}  // namespace

Dim parse_dim(std::string_view text, const SymbolTable& symbol) {
  try {
    return Parser(text, symbol).whole();
  } catch (const Declined& problem) {
    constexpr size_t kShown = 200;
    throw FormatError(cat("cannot read the size \"", printable(text.substr(0, kShown)),
                          "\": ", printable(problem.what())));
  }
}

}  // namespace opcast
