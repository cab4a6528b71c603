#include "support/text.h"

#include <gtest/gtest.h>

#include "support/diagnostics.h"
#include "support/json_text.h"

namespace opcast {
namespace {

TEST(UserText, CannotDriveATerminalOrBreakJson) {
  EXPECT_EQ(printable("a\x1b[2J\xc2\x9b\xff \xc3\xa9"), "a\\x1b[2J\\x9b\\xff \xc3\xa9");
  EXPECT_EQ(in_quotes("\"\\\n\xff"), R"("\"\\\u000a\u00ff")");
  const JsonText json = json_object({{"\"\x1b", json_array({"\xc2\x9b\xff", 1, 0.5, true, {}})}});
  EXPECT_EQ(json.text(), "{\"\\\"\\u001B\":[\"\\u009B\\u00FF\",1,0.5,true,null]}");
}

TEST(UserText, MisspellingsGetASuggestion) {
  EXPECT_EQ(closest_match("tensort", {"onnx", "tensorrt"}), "tensorrt");
  EXPECT_EQ(closest_match("hailo", {"onnx", "tensorrt"}), "");
}

TEST(Refusals, OneLineOfManyLayersIsShownOnce) {
  const auto in_layer = [](const char* module) {
    const Origin origin = {.op = "aten::foo", .module = module, .file = "net.py", .line = 3};
    return Refusal{std::make_shared<Origin>(origin), "float32[2]", "no rule", "avoid it"};
  };
  EXPECT_STREQ(UnsupportedError({in_layer("a"), in_layer("b")}).what(),
               "the model cannot be compiled as asked (2 places):\n"
               "  aten::foo(float32[2]): no rule\n"
               "    at net.py:3\n"
               "    in module a\n"
               "    help: avoid it\n"
               "    and 1 more like it, in b");
}

}  // namespace
}  // namespace opcast
