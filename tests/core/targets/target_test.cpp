#include "targets/target.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/diagnostics.h"
#include "targets/check.h"
#include "targets/onnx_schema.h"
#include "targets/profile.h"

namespace opcast {
namespace {

using testing::HasSubstr;

std::string mistake_in(const std::string& text) {
  try {
    parse_profile(text, "chip.toml");
  } catch (const FormatError& error) {
    return error.what();
  }
  return "no mistake";
}

TEST(Target, EveryBuiltInOneHasAnOpsetWithConv) {
  for (const std::string& name : builtin_target_names()) {
    const Target target = load_target(name);
    EXPECT_EQ(target.name, name);
    EXPECT_TRUE(kernel_dtypes(Op::Conv, target, choose_opset(target, {})).has(DType::F32)) << name;
  }
}

TEST(Target, TheDefaultOpsetIsCappedByTheTarget) {
  EXPECT_EQ(choose_opset(load_target("onnx"), {}), default_opset());
  EXPECT_EQ(choose_opset(load_target("tensorrt-8"), {}), 17);
  EXPECT_THROW(choose_opset(load_target("tensorrt-8"), 18), UnsupportedError);
  EXPECT_THROW(choose_opset(load_target("onnx"), 6), UsageError);
  EXPECT_THROW(choose_opset(load_target("onnx"), newest_opset() + 1), UsageError);
}

TEST(Target, KernelsNeedBothTheSpecificationAndTheRuntime) {
  const Target onnx = load_target("onnx"), runtime = load_target("onnxruntime");
  EXPECT_FALSE(kernel_dtypes(Op::Add, onnx, 13).has(DType::U8));
  EXPECT_TRUE(kernel_dtypes(Op::Add, runtime, 14).has(DType::U8));
  EXPECT_TRUE(kernel_dtypes(Op::Conv, onnx, 13).has(DType::F64));
  EXPECT_FALSE(kernel_dtypes(Op::Conv, runtime, 13).has(DType::F64));
}

TEST(Target, AnIntersectionHasTheLimitsOfBoth) {
  const Target both = intersect(load_target("tensorrt-8"), load_target("onnxruntime"));
  EXPECT_TRUE(both.implies_int32());
  EXPECT_EQ(both.highest_opset, 17);
  EXPECT_FALSE(kernel_dtypes(Op::Where, both, 17).has(DType::Bool));
  EXPECT_FALSE(kernel_dtypes(Op::CumSum, both, 17).has(DType::I32));
  EXPECT_TRUE(kernel_dtypes(Op::CumSum, both, 17).has(DType::F32));
}

TEST(Target, AnUnknownNameSuggestsTheClosest) {
  EXPECT_THAT([] { load_target("opnvino"); },
              testing::ThrowsMessage<UsageError>(HasSubstr("'openvino'")));
  EXPECT_THROW(load_target("no/such/profile.toml"), FormatError);
}

TEST(Profile, NarrowsTheTargetThatItExtends) {
  const Target chip = parse_profile(R"(
version = 1
extends = "onnxruntime"
lowest_opset = 11
highest_ir_version = 7
control_flow = false
exclude_ops = ["Erf", "StringNormalizer"]
exclude_dtypes = ["float64", "int64"]
ops.Add.exclude_dtypes = ["int32"]
)",
                                    "profiles/chip.toml");
  EXPECT_EQ(chip.name, "chip");
  EXPECT_EQ(choose_opset(chip, {}), 14);
  EXPECT_TRUE(chip.implies_int32());
  EXPECT_TRUE(chip.implies_float32());
  EXPECT_TRUE(kernel_dtypes(Op::Erf, chip, 13).empty());
  EXPECT_TRUE(kernel_dtypes(Op::Loop, chip, 13).empty());
  EXPECT_EQ(to_string(kernel_dtypes(Op::Add, chip, 13)), "uint32, uint64, float16, float32");
}

TEST(Profile, TakesWhatEditorsWrite) {
  EXPECT_EQ(parse_profile("\xef\xbb\xbfversion = 1\r\nname = 'é' # à\r\n", "").name, "é");
  EXPECT_THAT(mistake_in("\xff\xfev"), HasSubstr("UTF-16"));
  EXPECT_THAT(mistake_in("version = 1\nname = “x”"), HasSubstr("curly quote"));
}

TEST(Profile, RefusesKeysThatNestWithoutBound) {
  std::string key;
  for (int level = 0; level < 100'000; ++level) key += "a.";
  EXPECT_THAT(mistake_in(key + "a = 1"), HasSubstr("past the limit"));
}

TEST(Profile, AMistakeNamesItsLine) {
  EXPECT_THAT(mistake_in("name = \"x\""), HasSubstr("chip.toml:1: a profile starts with"));
  EXPECT_THAT(mistake_in("\nversion = 2"), HasSubstr("chip.toml:2: this opcast reads only"));
  EXPECT_THAT(mistake_in("version = 1\n\nhighest_rank = "), HasSubstr("chip.toml:3: "));
  EXPECT_THAT(mistake_in("version = 1\nhigest_rank = 4"),
              HasSubstr(":2: unknown key 'higest_rank'; did you mean 'highest_rank'"));
  EXPECT_THAT(mistake_in("version = 1\nexclude_ops = [\n\"Abs\",\n\"Rellu\"]"),
              HasSubstr(":4: unknown ONNX operator 'Rellu'"));
  EXPECT_THAT(mistake_in("version = 1\nexclude_dtypes = [\"double\"]"),
              HasSubstr(":2: unknown dtype"));
  EXPECT_THAT(mistake_in("version = 1\nstatic_shapes = 1"),
              HasSubstr(":2: 'static_shapes' is true or false"));
  EXPECT_THAT(mistake_in("version = 1\nextends = \"npu\""),
              HasSubstr(":2: unknown built-in target"));
  EXPECT_THAT(mistake_in("version = 1\n[ops.Slice]\nconstant_operands = [\"begin\"]"),
              HasSubstr(":3: unknown operand of Slice"));
  EXPECT_THAT(mistake_in("version = 1\nlowest_opset = 15\nhighest_opset = 12"),
              HasSubstr(":3: no opset is left"));
}

}  // namespace
}  // namespace opcast
