// Whether the bytes are a valid model is tested from Python, with ONNX's checker.
#include "write/write.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <sstream>

#include "builder/ops.h"
#include "tensor/counting_storage.h"
#include "write/output_lock.h"
#include "write/pending_file.h"
#include "write/stream.h"

namespace opcast {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

class Writing : public testing::Test {
 protected:
  Writing() { fs::create_directory(folder); }
  ~Writing() override { fs::remove_all(folder); }

  void add_output(Value value) {
    graph.body.results.push_back(value);
    graph.output_names.push_back(cat("y", graph.output_names.size()));
  }
  std::shared_ptr<CountingStorage> add_weight(int64_t count) {
    auto storage = std::make_shared<CountingStorage>(count);
    add_output(b.constant(counting_tensor({count}, storage), "weight"));
    return storage;
  }
  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
    return names;
  }

  fs::path folder = fs::path(testing::TempDir()) / cat("opcast-write-", std::random_device()());
  std::string path = folder / "m.onnx";
  Graph graph;
  Diagnostics diagnostics;
  Builder b{graph, diagnostics};
};

TEST_F(Writing, TwoThreadsGiveTheSameBytesEveryTime) {
  for (const int64_t count : {700'001, 300, 500'000, 3}) add_weight(count);
  Ints seen;
  WriteOptions options;
  options.progress = [&](uint64_t done, uint64_t) { seen.push_back(static_cast<int64_t>(done)); };
  const WriteResult result = write_model(graph, options, path);
  EXPECT_TRUE(contents(path) == serialize_model(graph, {}));
  EXPECT_EQ(result.file_bytes, fs::file_size(path));
  EXPECT_TRUE(std::ranges::is_sorted(seen));
  EXPECT_EQ(seen.back(), 4 * (700'001 + 300 + 500'000));
}

TEST_F(Writing, TiedTransposedAndEqualWeightsAreStoredOnce) {
  const Tensor table = counting_tensor({256, 128}, std::make_shared<CountingStorage>(1 << 15));
  const Tensor twin = counting_tensor({256, 128}, std::make_shared<CountingStorage>(1 << 15));
  add_output(b.constant(table.permuted({1, 0}), "table"));
  add_output(b.constant(table, "table"));
  add_output(b.constant(twin, "twin"));
  EXPECT_EQ(write_model(graph, {}, path).weight_bytes, table.bytes());
  add_output(b.constant(Tensor::concatenated({twin.sliced(0, 0, 255), twin.sliced(0, 0, 1)}, 0)));
  EXPECT_EQ(write_model(graph, {}, path).weight_bytes, 2 * table.bytes());
}

TEST_F(Writing, TransposedWeightsAreComparedInOnePassToTheirLastElement) {
  const auto add_transposed = [&](const StoragePtr& storage) {
    add_output(b.constant(counting_tensor({512, 256}, storage).permuted({1, 0}), "weight"));
  };
  const auto twin = std::make_shared<CountingStorage>(1 << 17);
  add_transposed(std::make_shared<CountingStorage>(1 << 17));
  add_transposed(twin);
  EXPECT_EQ(write_model(graph, {}, path).weight_bytes, twin->size());
  EXPECT_LT(twin->bytes_read, 2 * twin->size());

  std::vector<std::byte> altered(twin->size());
  twin->read(0, altered);
  altered.back() = std::byte{1};
  add_transposed(borrow_memory(altered.data(), altered.size(), nullptr));
  EXPECT_EQ(write_model(graph, {}, path).weight_bytes, 2 * twin->size());
}

TEST_F(Writing, AWideTransposeIsReadOnceAndInOrder) {
  constexpr int64_t kRows = 36'000;
  constexpr int64_t kColumns = 256;
  const auto storage = std::make_shared<CountingStorage>(kRows * kColumns);
  std::vector<int32_t> file(kRows * kColumns);
  const auto sink = [&](uint64_t offset, std::string_view bytes) {
    bytes.copy(reinterpret_cast<char*>(file.data()) + offset, bytes.size());
  };
  stream_tensors({{0, counting_tensor({kRows, kColumns}, storage).permuted({1, 0})}}, sink, {});
  EXPECT_TRUE(storage->in_order);
  EXPECT_EQ(storage->bytes_read, storage->size());
  for (size_t i = 0; i < file.size(); i += 101) {
    ASSERT_EQ(static_cast<size_t>(file[i]), i % kRows * kColumns + i / kRows);
  }
}

TEST_F(Writing, AFailureLeavesTheEarlierPairAndNothingElse) {
  const auto storage = add_weight(1000);
  WriteOptions options{.external_data = ExternalData::Always};
  write_model(graph, options, path);
  const std::string model = contents(path);
  const std::string data = contents(path + ".data");

  add_weight(2000)->is_damaged = true;
  EXPECT_THROW(write_model(graph, options, path), FormatError);
  EXPECT_THROW(write_model(graph, {}, path), FormatError);
  options.progress = [](uint64_t, uint64_t) { throw Interrupted(); };
  EXPECT_THROW(write_model(graph, options, path), Interrupted);
  EXPECT_EQ(contents(path), model);
  EXPECT_EQ(contents(path + ".data"), data);
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.data"));
}

TEST_F(Writing, ReplacingAPairEndsAsAFreshWriteDoes) {
  const WriteOptions options{.external_data = ExternalData::Always};
  add_weight(1000);
  write_model(graph, options, path);
  add_weight(2000);
  write_model(graph, options, path);
  EXPECT_THAT(files(), ElementsAre("m.onnx", "m.onnx.data"));
  EXPECT_EQ(fs::hard_link_count(path + ".data"), 1U);
  const std::string replaced = contents(path) + contents(path + ".data");
  fs::remove(path);
  write_model(graph, options, path);
  EXPECT_EQ(contents(path) + contents(path + ".data"), replaced);
}

TEST_F(Writing, AFailureAfterTheFirstCommitLeavesAWholeNewPair) {
  write_file_atomically(path, "part");
  write_file_atomically(folder / "part", "old");
  PendingFile part(folder / "part");
  part.write_at(0, "new");
  const auto write_index = [&](const Strings& names) {
    if (names.front() != "part") {
      EXPECT_EQ(contents(folder / contents(path)), "old");
      fs::remove(folder / "part");
      fs::create_directories(folder / "part" / "in the way");
    }
    PendingFile index(path);
    index.write_at(0, names.front());
    return index;
  };
  EXPECT_THROW(commit_together({&part}, write_index), WriteError);
  EXPECT_EQ(contents(folder / contents(path)), "new");
  EXPECT_EQ(files().size(), 3U);
}

TEST_F(Writing, ClearsUpOnlyWhatKilledWritersOfThisOutputLeft) {
  const WriteOptions options{.external_data = ExternalData::Always};
  add_weight(1000);
  write_model(graph, options, path);
  fs::create_hard_link(path + ".data", temporary_for(path));
  const fs::path in_use = temporary_for(path);
  const fs::path of_another = temporary_for(folder / "other.onnx");
  for (const fs::path& name : {in_use, of_another, folder / "opcast-1-2.tmp"})
    write_file_atomically(name, "kept");
  const int descriptor = ::open(in_use.c_str(), O_RDWR | O_CLOEXEC);
  ASSERT_TRUE(claim_temporary(descriptor));

  write_model(graph, options, path);
  ::close(descriptor);
  EXPECT_THAT(files(), testing::UnorderedElementsAre("m.onnx", "m.onnx.data", "opcast-1-2.tmp",
                                                     in_use.filename().string(),
                                                     of_another.filename().string()));
}

TEST_F(Writing, SaysWhyAPathOrASizeWillNotDo) {
  add_weight(int64_t{1} << 29);
  EXPECT_THAT([&] { write_model(graph, {}, folder / "no" / "m.onnx"); },
              ThrowsMessage<WriteError>(HasSubstr("its folder does not exist")));
  EXPECT_THAT([&] { write_model(graph, {}, folder); },
              ThrowsMessage<WriteError>(HasSubstr("it is a folder")));
  EXPECT_THAT([&] { serialize_model(graph, {}); }, ThrowsMessage<UsageError>(HasSubstr("2 GiB")));
  EXPECT_TRUE(files().empty());
}

TEST_F(Writing, TheIrVersionIsTheLowestThatWillDo) {
  add_weight(1);
  const auto version = [&](int opset, int highest) {
    return write_model(graph, {.opset = opset, .highest_ir_version = highest}, path).ir_version;
  };
  EXPECT_EQ(version(7, 0), 4);
  EXPECT_EQ(version(13, 0), 7);
  EXPECT_EQ(version(18, 0), 8);
  EXPECT_EQ(version(23, 0), 11);
  EXPECT_EQ(version(21, 9), 9);
  add_output(b.scalar(1, DType::F8E5M2));
  EXPECT_THROW(version(19, 8), UnsupportedError);
}

TEST_F(Writing, OnlyAnInputItselfMayShareItsNameWithAnOutput) {
  const Value x = b.input("y0", {DType::F32, {2}});
  add_output(x);
  EXPECT_EQ(write_model(graph, {}, path).nodes, 0U);
  graph.body.results[0] = -x;
  EXPECT_THROW(write_model(graph, {}, path), UsageError);
}

}  // namespace
}  // namespace opcast
