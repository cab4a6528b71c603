// A program written against the released header. It must keep compiling as it stands.
#include <gtest/gtest.h>

#include <type_traits>

#include "opcast/opcast.h"

namespace opcast {
namespace {

using Texts = std::vector<std::string>;

static_assert(std::is_same_v<std::underlying_type_t<Status>, std::uint8_t>);

TEST(Released, StatusesKeepTheirNumbers) {
  int number = 0;
  for (const Status status :
       {Status::Ok, Status::Unsupported, Status::BadArgument, Status::BadFile, Status::WriteFailed,
        Status::Interrupted, Status::OutOfMemory, Status::Internal}) {
    EXPECT_EQ(static_cast<int>(status), number++);
  }
}

TEST(Released, FieldsKeepTheirNamesTypesAndOrder) {
  const ConvertOptions positional{
      13,    "onnx", Texts{"x:f32[n,3,16,16]"}, Texts{"y"}, "forward", "", true, true, true, true,
      false, true,   [] { return false; }};
  const ConvertOptions named{.opset = positional.opset,
                             .target = positional.target,
                             .inputs = positional.inputs,
                             .output_names = positional.output_names,
                             .method = positional.method,
                             .model = positional.model,
                             .int32 = positional.int32,
                             .strict = positional.strict,
                             .fallthrough = positional.fallthrough,
                             .state_io = positional.state_io,
                             .optimize = positional.optimize,
                             .external_data = !positional.external_data,
                             .should_stop = positional.should_stop};
  std::string bytes;
  const ConvertResult result =
      convert_to_bytes("tests/archives/torch-2.14/convnet.pt2", bytes, named);
  ASSERT_TRUE(static_cast<bool>(result)) << result.message;
  EXPECT_EQ(result.status, Status::Ok);
  EXPECT_EQ(result.opset, 13);
  const PortInfo& input = result.inputs.at(0);
  EXPECT_EQ(input.type, "float32[n,3,16,16]");
  EXPECT_EQ(result.outputs.at(0).name, "y");
  EXPECT_EQ(result.notes, Texts());
}

TEST(Released, FunctionsKeepTheirSignatures) {
  ConvertResult (*const to_file)(const std::string&, const std::string&, const ConvertOptions&) =
      convert;
  EXPECT_EQ(to_file("missing.pt2", "m.onnx", {}).status, Status::BadFile);
  EXPECT_EQ(convert("missing.pt2", "m.onnx").status, Status::BadFile);
  EXPECT_EQ(target_names().at(0), "onnxruntime");
  EXPECT_FALSE(version().empty());
}

}  // namespace
}  // namespace opcast
