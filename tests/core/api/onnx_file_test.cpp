#include <gmock/gmock.h>

#include <filesystem>

#include "opcast/opcast.h"

namespace opcast {
namespace {

class ApiOnOnnx : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(convert("tests/archives/torch-2.14/convnet.pt2", path_,
                        {.inputs = {"image:f32[batch,3,16,16]"}, .output_names = {"scores"}}));
  }
  void TearDown() override { std::filesystem::remove(path_); }

  const std::string path_ = testing::TempDir() + "opcast_onnx_file_test.onnx";
  std::string bytes_;
};

TEST_F(ApiOnOnnx, MovesAFileAndPinsItsSizes) {
  const ConvertResult result =
      convert_to_bytes(path_, bytes_, {.opset = 9, .inputs = {"image:[2,3,16,16]"}});
  ASSERT_TRUE(result) << result.message;
  EXPECT_EQ(result.opset, 9);
  EXPECT_EQ(result.outputs.at(0).name, "scores");
  EXPECT_THAT(result.outputs.at(0).type, testing::StartsWith("float32[2,"));
}

TEST_F(ApiOnOnnx, DoesNotOverwriteTheInput) {
  EXPECT_EQ(convert(path_, path_).status, Status::BadArgument);
}

TEST_F(ApiOnOnnx, ATruncatedFileIsABadFile) {
  std::filesystem::resize_file(path_, std::filesystem::file_size(path_) / 2);
  const ConvertResult result = convert_to_bytes(path_, bytes_);
  EXPECT_EQ(result.status, Status::BadFile);
  EXPECT_THAT(result.message, testing::HasSubstr("truncated"));
}

}  // namespace
}  // namespace opcast
