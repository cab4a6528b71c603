// A mutation for text that usually leaves it well formed, so that it gets past the parser.
#pragma once

#include <cstdint>
#include <string>

namespace opcast {

// Replaces a number with one at an edge, or a word with a dtype or another word of the text; or
// repeats a line. Returns false if the text has no place for the change that the seed picks.
bool mutate_words(std::string& text, uint32_t seed);

}  // namespace opcast
