#include "opcast/opcast.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>

namespace opcast {
namespace {

constexpr const char* kModel = "tests/archives/torch-2.14/convnet.pt2";

std::string bytes_of(const ConvertOptions& options = {}) {
  std::string bytes;
  const ConvertResult result = convert_to_bytes(kModel, bytes, options);
  EXPECT_TRUE(result) << result.message;
  return bytes;
}

TEST(Api, WritesTheSameBytesToAFileAndToMemory) {
  const ConvertOptions options{
      .opset = 13, .inputs = {"image:f32[n,3,16,16]"}, .output_names = {"y"}};
  const std::string path = testing::TempDir() + "opcast_api_test.onnx";
  const ConvertResult result = convert(kModel, path, options);
  ASSERT_TRUE(result) << result.message;
  EXPECT_EQ(result.opset, 13);
  EXPECT_EQ(result.inputs.at(0).type, "float32[n,3,16,16]");
  EXPECT_EQ(result.outputs.at(0).name, "y");
  std::ifstream file(path, std::ios::binary);
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}), bytes_of(options));
  std::filesystem::remove(path);
}

TEST(Api, ReturnsEachKindOfFailure) {
  std::string bytes;
  EXPECT_EQ(convert_to_bytes("CMakeLists.txt", bytes).status, Status::BadFile);
  EXPECT_EQ(convert_to_bytes(kModel, bytes, {.target = "nothing"}).status, Status::BadArgument);
  EXPECT_EQ(
      convert_to_bytes("tests/archives/torch-2.13/counter.pt2", bytes, {.strict = true}).status,
      Status::Unsupported);
  EXPECT_EQ(convert(kModel, "absent/out.onnx").status, Status::WriteFailed);
  EXPECT_EQ(bytes, "");
}

TEST(Api, ConvertsOnSeveralThreadsAtOnce) {
  std::vector<std::future<std::string>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, [] { return bytes_of(); });
  const std::string expected = bytes_of();
  for (auto& result : results) EXPECT_EQ(result.get(), expected);
}

}  // namespace
}  // namespace opcast
