#include "mutate_words.h"

#include <array>
#include <cctype>
#include <random>
#include <string_view>
#include <vector>

namespace opcast {
namespace {

// "n" and "m" make an axis of an input spec dynamic.
constexpr auto kNumbers = std::to_array<std::string_view>({"0",
                                                           "0",
                                                           "1",
                                                           "1",
                                                           "2",
                                                           "3",
                                                           "4",
                                                           "-1",
                                                           "-1",
                                                           "-2",
                                                           "-7",
                                                           "64",
                                                           "n",
                                                           "n",
                                                           "m",
                                                           "0.5",
                                                           "None",
                                                           "100000",
                                                           "2147483647",
                                                           "-2147483648",
                                                           "1099511627776",
                                                           "9223372036854775807",
                                                           "-9223372036854775808"});
constexpr auto kDTypes = std::to_array<std::string_view>(
    {"float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool"});

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }
bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

struct Tokens {
  std::vector<std::string_view> numbers, dtypes, words, lines;
};

Tokens tokens_of(std::string_view text) {
  Tokens tokens;
  size_t line = 0;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    for (end = start; end < text.size() && is_in_word(text[end]);) ++end;
    const std::string_view word = text.substr(start, end - start);
    if (word.starts_with("float") || word.starts_with("int") || word == "bool") {
      tokens.dtypes.push_back(word);
    } else if (!word.empty() && is_digit(word[0])) {
      const size_t sign = start > 0 && text[start - 1] == '-' ? 1 : 0;
      tokens.numbers.push_back(text.substr(start - sign, word.size() + sign));
    } else if (!word.empty()) {
      tokens.words.push_back(word);
    }
    if (end < text.size() && text[end] == '\n') {
      tokens.lines.push_back(text.substr(line, end - line));
      line = end;
    }
  }
  return tokens;
}

}  // namespace

bool mutate_words(std::string& text, uint32_t seed) {
  std::minstd_rand random(seed);
  const auto pick = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const auto replace = [&](const std::vector<std::string_view>& places, const auto& choices) {
    if (places.empty()) return false;
    const std::string_view place = pick(places);
    text.replace(place.data() - text.data(), place.size(), std::string(pick(choices)));
    return true;
  };
  const Tokens tokens = tokens_of(text);
  const auto roll = random() % 10;
  if (roll < 6) return replace(tokens.numbers, kNumbers);
  if (roll < 7) return replace(tokens.dtypes, kDTypes);
  if (roll < 9) return replace(tokens.words, tokens.words);
  if (tokens.lines.empty()) return false;
  const std::string line(pick(tokens.lines));
  text.insert(pick(tokens.lines).data() - text.data(), line);
  return true;
}

}  // namespace opcast
