#include "formats/safetensors.h"

#include <gmock/gmock.h>

#include "formats/archive.h"
#include "support/error.h"

namespace opcast {
namespace {

std::string file_of(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return cat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)",
             offsets, "}");
}

std::string fault_in(const std::string& bytes) {
  try {
    read_safetensors(own_bytes(bytes), "m.safetensors");
  } catch (const FormatError& error) {
    return error.what();
  }
  return "none";
}

TEST(Safetensors, ReadsUnalignedAndEmptyTensors) {
  const std::string header =
      cat(R"({"__metadata__":{"format":"pt"},)", entry("a", "U8", "[]", "[0,1]"), ",",
          entry("b", "I16", "[1,2]", "[1,5]"), ",", entry("c", "F32", "[0,3]", "[5,5]"), "}  ");
  const auto tensors = read_safetensors(own_bytes(file_of(header, "\x07\x01\x01\xfe\xff")), "m");
  EXPECT_EQ(tensors.at("a").ints(), Ints{7});
  EXPECT_EQ(tensors.at("b").ints(), (Ints{257, -2}));
  EXPECT_EQ(tensors.at("c").shape(), (Ints{0, 3}));
}

TEST(Safetensors, NamesTheCauseOfDamage) {
  using testing::HasSubstr;
  const auto with = [](const std::string& entries) { return file_of("{" + entries + "}", "abcd"); };
  const std::string whole = entry("a", "U8", "[4]", "[0,4]");
  EXPECT_THAT(fault_in(""), HasSubstr("too short"));
  EXPECT_THAT(fault_in("version https://git-lfs"), HasSubstr("git lfs pull"));
  EXPECT_THAT(fault_in("<!doctype html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(fault_in(with(whole).substr(0, 20)), HasSubstr("inside its header"));
  EXPECT_THAT(fault_in(with(entry("a", "U8", "[5]", "[0,5]"))), HasSubstr("cut off"));
  EXPECT_THAT(fault_in(with(entry("a", "F32", "[2]", "[0,4]"))), HasSubstr("does not fit"));
  EXPECT_THAT(fault_in(with(entry("a", "U8", "[4]", "[-4,0]"))), HasSubstr("does not fit"));
  EXPECT_THAT(fault_in(with(entry("a", "F6", "[4]", "[0,4]"))), HasSubstr("dtype F6"));
  EXPECT_THAT(fault_in(with(whole + "," + whole)), HasSubstr("two tensors"));
  EXPECT_THAT(fault_in(with(whole + "," + entry("b", "U8", "[4]", "[0,4]"))), HasSubstr("overlap"));
}

}  // namespace
}  // namespace opcast
