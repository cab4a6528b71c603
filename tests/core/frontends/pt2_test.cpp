#include "frontends/exported/pt2.h"

#include <filesystem>

#include "formats/expect_error.h"
#include "formats/zip_writer.h"
#include "frontends/identify.h"

namespace opcast {
namespace {

Archive sample(const std::string& name) {
  return identify("tests/archives/torch-" + name + ".pt2").archive;
}

ExportedProgram read_edited(const std::string& from, const std::string& to) {
  Records records = records_of(sample("2.14/convnet"));
  std::string& graph = records.at("models/model.json");
  graph.replace(graph.find(from), from.size(), to);
  return read_pt2(archive_of(records));
}

TEST(Pt2, ReadsEverySample) {
  int count = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator("tests/archives")) {
    if (file.path().extension() != ".pt2") continue;
    SCOPED_TRACE(file.path());
    const ExportedProgram program = read_pt2(identify(file.path()).archive);
    EXPECT_EQ(program.inputs.size(), program.graph.inputs.size());
    EXPECT_EQ(program.outputs.size(), program.graph.outputs.size());
    EXPECT_FALSE(program.graph.calls.empty());
    ++count;
  }
  EXPECT_GE(count, 64);
}

TEST(Pt2, FindsTheUsersLineAndModule) {
  for (const char* name : {"2.4/convnet", "2.14/convnet"}) {
    const ExportedCall call = read_pt2(sample(name)).graph.calls.at(0);
    EXPECT_EQ(call.op, "aten::conv2d");
    EXPECT_EQ(cat(call.origin.file, ":", call.origin.line), "make_archives.py:59");
    EXPECT_EQ(call.origin.code, "return self.head(torch.flatten(self.features(x), 1))");
    EXPECT_EQ(call.origin.module, "features.0");
    EXPECT_EQ(call.origin.module_class, "torch.nn.modules.conv.Conv2d");
  }
  EXPECT_EQ(read_pt2(sample("2.1/convnet")).graph.calls.at(0).origin.module, "features.0");
}

TEST(Pt2, DoesNotAssumeThatASizeIsAtLeastTwo) {
  const Dims shape = read_pt2(sample("2.3/attention")).graph.inputs.back().type.shape;
  EXPECT_EQ(shape[0].range().low, 0);
  EXPECT_EQ(shape[0].range().high, Interval::kMax);
  EXPECT_EQ(shape[1].range().high, 32);
  EXPECT_TRUE(shape[1].example().has_value());
}

TEST(Pt2, NamesOutputsAfterTheirKeys) {
  Strings names;
  for (const auto& output : read_pt2(sample("2.13/structured")).outputs)
    names.push_back(output.name);
  EXPECT_THAT(names, testing::ElementsAre("output_0_scores", "output_0_best", "output_0_echo",
                                          "output_1_0", "output_1_1"));
}

TEST(Pt2, ReadsANewerMinorSchemaAndRefusesANewerMajorOne) {
  EXPECT_FALSE(read_edited(R"("minor": 20)", R"("minor": 99, "new": [1])").graph.calls.empty());
  EXPECT_ERROR(FormatError, read_edited(R"("major": 8)", R"("major": 9)"), "version 9.20");
}

TEST(Pt2, RefusesMalformedJson) {
  EXPECT_ERROR(FormatError, read_edited(R"("nodes")", R"("knots")"), "has no 'nodes'");
  EXPECT_ERROR(FormatError, read_edited(R"("dtype": 7)", R"("dtype": "7")"), "'dtype' is not");
  EXPECT_ERROR(FormatError, read_edited(R"("dtype": 7)", R"("dtype": 8)"), "graph expects float64");
  EXPECT_ERROR(FormatError, read_edited("{", std::string(100000, '[')), "past the limit");
  EXPECT_ERROR(FormatError, read_edited("{", "{,"), "damaged at byte 1");
}

}  // namespace
}  // namespace opcast
