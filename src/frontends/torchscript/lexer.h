// Splits the Python subset in an archive's code/ records into tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opcast::script {

struct Token {
  enum class Kind : uint8_t { Word, Number, String, Symbol, Newline, Indent, Dedent, End };
  Kind kind = Kind::End;
  std::string text;  // a String's escapes are resolved
  size_t offset = 0;
  int64_t line = 0;
};

// The last token is End. Throws FormatError, naming `file` and the line.
std::vector<Token> tokenise(std::string_view text, const std::string& file);

[[noreturn]] void syntax_error(const std::string& file, int64_t line, const std::string& what);

}  // namespace opcast::script
