#include "formats/pickle.h"

#include "formats/expect_error.h"
#include "formats/zip_writer.h"

namespace opcast {
namespace {

using namespace std::string_literals;
using Kind = Pickled::Kind;

std::string text(const std::string& value) { return "X" + little_endian(value.size(), 4) + value; }
std::string integer(int64_t value) {
  return "\x8a\x08" + little_endian(static_cast<uint64_t>(value), 8);
}

std::string tuple(const Ints& values) {
  std::string bytes = "(";
  for (const int64_t value : values) bytes += integer(value);
  return bytes + "t";
}

// A view of the bytes 0 to 5.
Tensor view(int64_t offset, const Ints& shape, const Ints& strides) {
  const std::string pickle = "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") +
                             "ctorch\nByteStorage\n" + text("0") + text("cuda:0") + integer(6) +
                             "tQ" + integer(offset) + tuple(shape) + tuple(strides) + "\x89}tR.";
  const Archive archive = archive_of({{"data.pkl", pickle}, {"data/0", "\0\1\2\3\4\5"s}});
  return read_pickle(archive, "data.pkl", "data/")->tensor->values();
}

TEST(Pickle, ReadsNumbersOfEveryWidth) {
  const PickledPtr list =
      parse_pickle("\x80\x02](K\xffM\xff\xffJ\xfe\xff\xff\xff\x8a\x00\x8a\x01\x80"s +
                   integer(INT64_MIN) + "G\xbf\xf8\0\0\0\0\0\0e."s);
  Ints integers;
  for (const Pickled* item : list->items) {
    if (item->kind == Kind::Int) integers.push_back(item->integer);
  }
  EXPECT_EQ(integers, (Ints{255, 65535, -2, 0, -128, INT64_MIN}));
  EXPECT_EQ(list->items.back()->real, -1.5);
}

TEST(Pickle, KeepsSharedValuesOneObject) {
  const PickledPtr dict = parse_pickle("}(" + text("a") + "]q\x01" + text("b") + "h\x01u.");
  ASSERT_NE(dict->find("a"), nullptr);
  EXPECT_EQ(dict->find("a"), dict->find("b"));
  EXPECT_EQ(dict->find("c"), nullptr);
}

TEST(Pickle, LeavesAnUnknownCallAsData) {
  const PickledPtr call = parse_pickle("cbuiltins\nprint\n" + text("hello") + "\x85R.");
  EXPECT_EQ(call->kind, Kind::Object);
  EXPECT_EQ(call->text, "builtins.print");
}

TEST(Pickle, AppliesOffsetAndStrides) {
  EXPECT_EQ(view(1, {2, 2}, {1, 3}).ints(), (Ints{1, 4, 2, 5}));
  EXPECT_EQ(view(5, {3}, {0}).ints(), (Ints{5, 5, 5}));
}

TEST(Pickle, ChecksViewsAgainstTheirStorage) {
  EXPECT_ERROR(FormatError, view(1, {6}, {1}), "outside its storage");
  EXPECT_ERROR(FormatError, view(-1, {1}, {1}), "outside its storage");
  EXPECT_ERROR(FormatError, view(0, {5}, {int64_t{1} << 62}), "outside its storage");
  EXPECT_ERROR(FormatError, view(0, {-1}, {1}), "negative");
  EXPECT_ERROR(FormatError, view(0, {1LL << 32, 1LL << 32}, {0, 0}), "past the limit");
  EXPECT_ERROR(FormatError, view(0, {1LL << 32}, {0}), "repeats its stored elements");
  EXPECT_ERROR(FormatError, view(0, {2}, {}), "strides");
}

TEST(Pickle, RefusesCyclesAndDeepNesting) {
  EXPECT_ERROR(FormatError,
               parse_pickle("]q\x01h\x01"
                            "a."),
               "holds itself");
  EXPECT_ERROR(FormatError, parse_pickle("N" + std::string(100000, '\x85') + "."), "nested");
}

TEST(Pickle, TakesLinearTimeOnSharedValues) {
  std::string doubling = "N";
  for (int level = 0; level < 100; ++level) doubling += "q\x01h\x01\x86";
  EXPECT_EQ(parse_pickle(doubling + ".")->items.size(), 2U);
}

TEST(Pickle, RefusesMalformedPrograms) {
  for (const std::string& bytes : {""s, "."s, "N"s, "t."s, "h\x01."s, "NNa."s, "}(Nu."s, "NNR."s,
                                   "X\xff\xff\xff\x7f"s, "ctorch"s, "NQ."s, "N(."s, "\xff"s}) {
    EXPECT_THROW(parse_pickle(bytes), FormatError) << printable(bytes);
  }
}

}  // namespace
}  // namespace opcast
