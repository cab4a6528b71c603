// The syntax tree of an archive's code. PyTorch prints it from a graph, so there are no operators,
// no early returns and no `break`, and a name is assigned twice only to cross a block's edge.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opcast::script {

// Type annotations are expressions too.
struct Expression {
  enum class Kind : uint8_t {
    Name,       // text
    Int,        // integer
    Float,      // real
    Complex,    // real, imaginary
    String,     // text
    Attribute,  // operands[0].text
    Subscript,  // operands[0][the others]
    Call,       // operands[0](the others)
    Keyword,    // text=operands[0], in a Call
    Tuple,
    List,
    Dict,  // keys and values alternate
  };
  Kind kind = Kind::Name;
  std::string text;
  int64_t integer = 0;
  double real = 0;
  double imaginary = 0;
  size_t offset = 0;  // in the file
  std::vector<Expression> operands;
};

// "a.b.c" for a chain of attributes on a name; else empty.
std::string dotted_name(const Expression& expression);
// "Optional" for Optional[Tensor], and "int" for int.
std::string type_head(const Expression& type);
std::string type_text(const Expression& type);

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    Assign,  // target = value
    Evaluate,
    Return,
    If,
    For,  // for target in range(value)
    While,
    With,  // with value as target
  };
  Kind kind = Kind::Evaluate;
  std::optional<Expression> target;
  Expression value;
  Block body, otherwise;
  size_t offset = 0;
  int64_t line = 0;
};

struct Variable {
  std::string name;
  std::optional<Expression> type, value;
};

struct SourceFile;

struct Function {
  std::string name;
  std::vector<Variable> parameters;
  Block body;
  const SourceFile* file = nullptr;
};

struct Class {
  std::string name;  // qualified
  std::string base;  // "Module", "NamedTuple", "Enum", or empty
  std::vector<Variable> fields;
  std::map<std::string, Function, std::less<>> methods;

  const Variable* field(std::string_view field_name) const;
  const Function* method(std::string_view method_name) const;
};

struct SourceFile {
  std::string record;  // "code/__torch__/a/b.py"
  std::string text;
  std::map<std::string, Class, std::less<>> classes;
  std::map<std::string, Function, std::less<>> functions;
};

// Fills in the classes and functions of the package "__torch__.a.b". Throws FormatError.
void parse_source(SourceFile& file, const std::string& package);

}  // namespace opcast::script
