#include "symbolic/parse.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <unordered_map>

#include "ir/text.h"
#include "support/error.h"
#include "support/scan.h"

namespace opcast {
namespace {

constexpr int kDeepestRegion = 100;
constexpr int64_t kLongestContents = 64;

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  int64_t line() const { return 1 + std::ranges::count(text_.substr(0, at_), '\n'); }

  // The next character, or 0 at the end. `//` starts a comment.
  char peek() {
    while (at_ < text_.size()) {
      if (text_.substr(at_).starts_with("//")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (std::isspace(static_cast<unsigned char>(text_[at_]))) {
        ++at_;
      } else {
        return text_[at_];
      }
    }
    return 0;
  }

  bool take(std::string_view token) {
    peek();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) throw FormatError(cat("expected '", token, "'"));
  }

  // A name or a number.
  std::string word() {
    peek();
    const size_t first = at_;
    while (at_ < text_.size() && (std::isalnum(static_cast<unsigned char>(text_[at_])) ||
                                  std::string_view("_.+-").find(text_[at_]) != std::string::npos)) {
      ++at_;
    }
    if (at_ == first) throw FormatError("expected a name or a number");
    return std::string(text_.substr(first, at_ - first));
  }

  std::string quoted() {
    expect("\"");
    std::string result;
    for (char letter = next(); letter != '"'; letter = next()) {
      if (letter == '\\') {
        append_escaped(result);
      } else {
        result += letter;
      }
    }
    return result;
  }

  // Up to the next comma or closing bracket that is outside parentheses.
  std::string_view expression() {
    const size_t first = at_;
    for (int depth = 0; at_ < text_.size(); ++at_) {
      const char letter = text_[at_];
      if (letter == ']' || (letter == ',' && depth == 0)) break;
      depth += static_cast<int>(letter == '(') - static_cast<int>(letter == ')');
    }
    return text_.substr(first, at_ - first);
  }

  // Items separated by commas, up to and including `close`.
  void each_until(std::string_view close, const std::function<void()>& item) {
    if (take(close)) return;
    item();
    while (take(",")) item();
    expect(close);
  }

 private:
  char next() {
    if (at_ == text_.size()) throw FormatError("a string does not end");
    return text_[at_++];
  }

  void append_escaped(std::string& result) {
    const char letter = next();
    if (letter != 'u') {
      const size_t known = std::string_view("bfnrt").find(letter);
      result += known == std::string::npos ? letter : "\b\f\n\r\t"[known];
      return;
    }
    const std::string digits = {next(), next(), next(), next()};
    unsigned code = 0;
    if (std::from_chars(digits.data(), digits.data() + 4, code, 16).ptr != digits.data() + 4) {
      throw FormatError("a \\u escape needs four hexadecimal digits");
    }
    if (code >= 0x800) result += static_cast<char>(0xE0U | code >> 12U);
    if (code >= 0x80)
      result += static_cast<char>((code < 0x800 ? 0xC0U : 0x80U) | (code >> 6U & 0x3FU));
    result += static_cast<char>(code < 0x80 ? code : 0x80U | (code & 0x3FU));
  }

  std::string_view text_;
  size_t at_ = 0;
};

DType to_dtype(const std::string& word) {
  const std::optional<DType> dtype = dtype_from_name(word);
  if (!dtype) throw FormatError(cat("'", word, "' is not a dtype"));
  return *dtype;
}

class Parser {
 public:
  Parser(Scanner& scanner, Graph& graph) : in_(scanner), graph_(graph) {}

  void parse() {
    in_.expect("graph");
    graph_.body = region(0);
    if (in_.peek() != 0) throw FormatError("there is text after the graph");
  }

 private:
  template <typename Number>
  std::vector<Number> numbers(std::string_view close) {
    std::vector<Number> result;
    in_.each_until(close, [&] {
      const std::string word = in_.word();
      const std::optional<Number> number = parse_number<Number>(word);
      if (!number) throw FormatError(cat("'", word, "' is not a number of the right kind"));
      result.push_back(*number);
    });
    return result;
  }

  // A symbol takes its range from the place where it first appears.
  Dims dims(Interval range) {
    const auto symbol = [&](const std::string& name) {
      auto [place, is_new] = symbols_.try_emplace(name, Dim::symbol(name, range));
      if (is_new && is_anonymous(place->second)) place->second = graph_.new_symbol(range);
      return place->second;
    };
    Dims result;
    in_.expect("[");
    in_.each_until("]", [&] { result.push_back(parse_dim(in_.expression(), symbol)); });
    return result;
  }

  Type type() {
    Type result;
    if (in_.take("sequence<")) {
      result.kind = Type::Kind::Sequence;
    } else if (in_.take("optional<")) {
      result.kind = Type::Kind::Optional;
    }
    result.dtype = to_dtype(in_.word());
    result.shape = dims({0, Interval::kMax});
    if (result.kind != Type::Kind::Tensor) in_.expect(">");
    return result;
  }

  // One element stands for all.
  Tensor tensor(DType dtype) {
    const Ints shape = numbers<int64_t>("]");
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
      throw FormatError("a size is negative");
    }
    in_.expect("(");
    const auto from = [&](const auto& values, auto make) {
      const Tensor flat = make(dtype, {std::ssize(values)}, values);
      if (product(to_dims(shape)) == flat.numel()) return flat.reshaped(shape);
      if (values.size() != 1) throw FormatError("the elements do not fill the tensor");
      return flat.reshaped(Ints(shape.size(), 1)).expanded(shape);
    };
    return is_float(dtype) ? from(numbers<double>(")"), Tensor::from_floats)
                           : from(numbers<int64_t>(")"), Tensor::from_ints);
  }

  Attribute attribute() {
    if (in_.peek() == '"') return in_.quoted();
    if (in_.take("[")) return numbers<int64_t>("]");
    if (in_.take("floats[")) return numbers<double>("]");
    if (in_.take("dims")) return dims({});
    if (in_.take("strings[")) {
      Strings strings;
      in_.each_until("]", [&] { strings.push_back(in_.quoted()); });
      return strings;
    }
    const std::string word = in_.word();
    if (const std::optional<int64_t> integer = parse_number<int64_t>(word)) return *integer;
    if (const std::optional<double> number = parse_number<double>(word)) return *number;
    const DType dtype = to_dtype(word);
    return in_.take("[") ? Attribute(tensor(dtype)) : Attribute(dtype);
  }

  Value define(Node* producer, bool goes_by_label) {
    in_.expect("%");
    const std::string label = in_.word();
    const Value value = graph_.new_value({}, producer);
    if (!values_.emplace(label, value).second)
      throw FormatError(cat("%", label, " is defined twice"));
    if (goes_by_label) value->name = label;
    if (in_.peek() == '"') value->name = in_.quoted();
    in_.expect(":");
    value->type = type();
    if (in_.take("is")) value->contents = dims({});
    return value;
  }

  Value use() {
    if (in_.take("_")) return {};
    in_.expect("%");
    const std::string label = in_.word();
    const auto found = values_.find(label);
    if (found == values_.end()) throw FormatError(cat("%", label, " is not defined"));
    return found->second;
  }

  Node* node(int depth) {
    Node* result = graph_.new_node(Op::Identity);
    in_.each_until("=", [&] { result->outputs.push_back(define(result, false)); });
    const std::string name = in_.word();
    const std::optional<Op> op = op_from_name(name);
    if (!op) throw FormatError(cat("'", name, "' is not an op"));
    result->op = *op;
    in_.expect("(");
    in_.each_until(")", [&] { result->inputs.push_back(use()); });
    if (in_.take("{")) {
      in_.each_until("}", [&] {
        const std::string key = in_.peek() == '"' ? in_.quoted() : in_.word();
        in_.expect("=");
        result->attributes.set(key, attribute());
      });
    }
    if (*op == Op::Constant) record_contents(result->output());
    while (in_.peek() == '(') result->regions.push_back(region(depth + 1));
    return result;
  }

  static void record_contents(Value constant) {
    const Tensor& tensor = *constant.constant();
    const bool holds_sizes = tensor.dtype() == DType::I64 || tensor.dtype() == DType::I32;
    if (holds_sizes && tensor.rank() <= 1 && tensor.numel() <= kLongestContents) {
      constant->contents = to_dims(tensor.ints());
    }
  }

  Region region(int depth) {
    if (depth > kDeepestRegion) throw FormatError("the regions are nested too deeply");
    Region result;
    in_.expect("(");
    in_.each_until(")", [&] { result.parameters.push_back(define(nullptr, depth == 0)); });
    in_.expect("{");
    while (in_.peek() == '%') result.nodes.push_back(node(depth));
    in_.expect("return");
    in_.each_until("}", [&] {
      const std::string unnamed = cat("output_", result.results.size());
      result.results.push_back(use());
      if (depth == 0) graph_.output_names.push_back(in_.take("as") ? in_.quoted() : unnamed);
    });
    return result;
  }

  Scanner& in_;
  Graph& graph_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, Dim> symbols_;
};

}  // namespace

std::unique_ptr<Graph> parse_graph(std::string_view text) {
  auto graph = std::make_unique<Graph>();
  Scanner scanner(text);
  try {
    Parser(scanner, *graph).parse();
  } catch (const Error& error) {
    throw FormatError(cat("line ", scanner.line(), ": ", error.what()));
  }
  count_uses(*graph);
  return graph;
}

}  // namespace opcast
