#include "formats/archive.h"

#include "formats/byte_reader.h"
#include "formats/expect_error.h"
#include "formats/zip_writer.h"

namespace opcast {
namespace {

using testing::ElementsAre;

TEST(Archive, ReadsEveryStyleOfZip) {
  const Records records = {{"a", "first"}, {"b/c", std::string(100000, 'x') + "end"}, {"d", ""}};
  for (const ZipStyle style :
       {ZipStyle{}, {.deflate = true}, {.zip64 = true}, {.checksums = false}}) {
    const Archive archive = archive_of(records, style);
    EXPECT_EQ(records_of(archive), records);
    EXPECT_EQ(read_bytes(*archive.record("b/c"), 99999, 4), "xend");
    EXPECT_EQ(archive.record("a"), archive.record("a"));
  }
}

TEST(Archive, DropsTheTopFoldersAndWhatMacOsAdds) {
  const Archive archive = archive_of({{"__MACOSX/x/._a", ""},
                                      {"x/", ""},
                                      {"x/.DS_Store", ""},
                                      {"x/m/a", ""},
                                      {"x\\m\\data\\0", ""}});
  EXPECT_THAT(archive.names(), ElementsAre("a", "data/0"));
  EXPECT_THAT(archive.names("data/"), ElementsAre("data/0"));
}

TEST(Archive, CatchesDamageHoweverARecordIsRead) {
  std::string zip = write_zip({{"w", "0123456789"}, {"unused", "abcdef"}});
  zip[zip.find("789")] = '!';
  zip[zip.find("abc")] = '!';
  EXPECT_ERROR(FormatError, Archive(own_bytes(zip)).read("w"), "'w' is damaged");
  EXPECT_ERROR(FormatError, Archive(own_bytes(zip)).record("w")->verify(), "checksum");

  const StoragePtr streamed = Archive(own_bytes(zip)).record("w");
  EXPECT_EQ(read_bytes(*streamed, 0, 6), "012345");
  EXPECT_ERROR(FormatError, read_bytes(*streamed, 6, 4), "checksum");

  const Archive sliced(own_bytes(zip));
  sliced.record("unused");
  sliced.verify_partial_reads();
  read_bytes(*sliced.record("w"), 6, 2);
  EXPECT_ERROR(FormatError, sliced.verify_partial_reads(), "'w' is damaged");
}

TEST(Archive, CatchesDamageInANestedArchive) {
  std::string inner = write_zip({{"w", "0123456789"}});
  inner[inner.find("789")] = '!';
  const Archive outer = archive_of({{"inner.pt", inner}});
  read_bytes(*outer.nested("inner.pt").record("w"), 1, 2);
  EXPECT_ERROR(FormatError, outer.verify_partial_reads(), "'w' is damaged");
}

TEST(Archive, SwapsTheElementsOfABigEndianFile) {
  const Archive archive = archive_of({{"byteorder", "big"}, {"w", "abcdefgh"}});
  EXPECT_EQ(read_bytes(*archive.elements("w", DType::F32), 1, 6), "cbahgf");
  EXPECT_EQ(read_bytes(*archive.elements("w", DType::C64), 0, 8), "dcbahgfe");
  EXPECT_EQ(read_bytes(*archive.elements("w", DType::U8), 0, 8), "abcdefgh");
}

TEST(Archive, RefusesEveryTruncation) {
  const std::string zip = write_zip(
      {{"a", "first"}, {"b", write_zip({{"c", "nested"}}, {.zip64 = true})}}, {.zip64 = true});
  for (size_t size = 0; size < zip.size(); ++size) {
    EXPECT_ERROR(FormatError, Archive(own_bytes(zip.substr(0, size))), "truncated");
  }
}

TEST(Archive, NeverReturnsWrongBytesAfterOneByteChanges) {
  for (const bool deflate : {false, true}) {
    const std::string zip = write_zip({{"a", "first"}, {"b", "second"}}, {deflate, true});
    for (size_t at = 0; at < zip.size(); ++at) {
      std::string changed = zip;
      changed[at] = static_cast<char>(~changed[at]);
      try {
        EXPECT_EQ(Archive(own_bytes(changed)).read("b"), "second") << at;
      } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): as good as the right bytes
      }
    }
  }
}

TEST(Archive, RefusesToInflateWithoutBound) {
  std::string zip = write_zip({{"a", "first"}}, {.deflate = true});
  constexpr size_t kSizeField = 24;
  zip.replace(zip.find("PK\x01\x02") + kSizeField, 4, little_endian(1U << 30U, 4));
  EXPECT_ERROR(FormatError, Archive(own_bytes(zip)), "inflates past the limit");
}

TEST(Archive, RefusesTwoRecordsOfOneName) {
  EXPECT_ERROR(FormatError, archive_of({{"d/a", "1"}, {"d\\a", "2"}}), "two records called 'a'");
}

}  // namespace
}  // namespace opcast
