// A TorchScript file can hold a call that PyTorch would reject. Each op's sample call is spoiled in
// one tensor at a time, and must then be lowered or refused, and never be taken for a bug.
#include <gmock/gmock.h>

#include <string>

#include "builder/verify.h"
#include "cli/op_samples.h"
#include "driver/compile.h"

namespace opcast {
namespace {

constexpr std::string_view kTensor = R"({"tensor":")";

// Each variant of the call in which one tensor is None, or has another dtype or shape.
Strings spoiled_calls(std::string_view sample) {
  Strings calls;
  for (size_t at = sample.find(kTensor); at != std::string::npos;
       at = sample.find(kTensor, at + 1)) {
    const std::string_view before = sample.substr(0, at);
    calls.push_back(cat(before, "null", sample.substr(sample.find('}', at) + 1)));
    for (const char* dtype : {"float16", "float64", "int32", "bool"})
      calls.push_back(cat(before, kTensor, dtype, sample.substr(sample.find('[', at))));
    const std::string_view head = sample.substr(0, sample.find('[', at));
    for (const char* shape : {"[]", "[3]", "[0,2]", "[2,1,2,1,2,1]"})
      calls.push_back(cat(head, shape, sample.substr(sample.find(']', at) + 1)));
  }
  return calls;
}

// Empty if the call is lowered.
std::string refusal_of(const std::string& call) {
  Diagnostics diagnostics;
  try {
    verify_graph(*lower_model(cli::sample_model(call), {}, diagnostics));
  } catch (const UnsupportedError& error) {
    return error.refusals().front().reason;
  }
  return "";
}

TEST(RejectedCalls, AreRefusedWithTheArgumentAtFault) {
  const auto refusal = [](const char* op, const char* arguments) {
    return refusal_of(cat(R"({"op":"aten::)", op, R"(","args":[)", arguments, R"(],"named":{}})"));
  };
  EXPECT_EQ(refusal("mm", R"({"tensor":"float32[2,2]"},{"tensor":"float32[2,2]"})"), "");
  EXPECT_THAT(refusal("mm", R"({"tensor":"float32[2,2]"},{"tensor":"float64[2,2]"})"),
              testing::HasSubstr("self is float32 and mat2 is float64"));
  EXPECT_THAT(refusal("mm", R"({"tensor":"float32[2,2]"},null)"),
              testing::HasSubstr("mat2 needs a tensor"));
  EXPECT_THAT(refusal("take", R"({"tensor":"float32[4]"},{"tensor":"float32[2]"})"),
              testing::HasSubstr("index needs integers"));
  EXPECT_THAT(refusal("flip", R"({"tensor":"float32[2,2]"},[1,-1])"), testing::HasSubstr("twice"));
}

TEST(RejectedCalls, AreNeverInternalErrors) {
  for (const auto& [op, sample] : cli::op_samples()) {
    for (const std::string& call : spoiled_calls(sample)) {
      try {
        refusal_of(call);
      } catch (const std::exception& error) {
        ADD_FAILURE() << call << "\n" << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace opcast
