#include "aten/schema.h"

#include <gtest/gtest.h>

#include "aten/mutation.h"

namespace opcast {
namespace {

const Arg kTensor = TensorId{};

std::string chosen(std::string_view name, const NamedArgs& arguments) {
  const Schema* schema = resolve_overload(name, arguments);
  return schema != nullptr ? schema->full_name() : "none";
}

TEST(Schema, FillsInDefaults) {
  const Args bound = bind_arguments(*find_schema("aten::conv2d"),
                                    {{"", kTensor}, {"weight", kTensor}, {"stride", 2}});
  EXPECT_EQ(join(bound, " "), "Tensor Tensor None [2, 2] [0, 0] [1, 1] 1");
}

TEST(Schema, DeclinesArgumentsThatDoNotFit) {
  const Schema& relu = *find_schema("aten::relu");
  EXPECT_THROW(bind_arguments(relu, {}), Declined);
  EXPECT_THROW(bind_arguments(relu, {{"", kTensor}, {"alpha", 1}}), Declined);
  EXPECT_THROW(parse_schema("mylib::op(Tensor x"), FormatError);
}

TEST(Schema, ChoosesOverloadsByTheArguments) {
  EXPECT_EQ(chosen("aten::add", {{"", kTensor}, {"", kTensor}}), "aten::add.Tensor");
  EXPECT_EQ(chosen("aten::add", {{"", kTensor}, {"", 1.5}}), "aten::add.Scalar");
  EXPECT_EQ(chosen("aten::max", {{"", kTensor}, {"", 1}}), "aten::max.dim");
  EXPECT_EQ(chosen("aten::add", {{"", kTensor}, {"", "text"}}), "none");
}

TEST(Schema, FindsTheFunctionalFormOfAWrite) {
  const auto functional = [](const char* name) {
    return functional_form(*find_schema(name))->full_name();
  };
  EXPECT_EQ(functional("aten::add_.Scalar"), "aten::add.Scalar");
  EXPECT_EQ(functional("aten::max.dim_max"), "aten::max.dim");
  EXPECT_EQ(functional("aten::__iand__.Tensor"), "aten::__and__.Tensor");
}

}  // namespace
}  // namespace opcast
