#include "ir/op.h"

#include <gmock/gmock.h>

#include "builder/infer.h"
#include "targets/onnx_schema.h"

namespace opcast {
namespace {

TEST(OpTable, TheOnnxDomainIsWhatOnnxDefines) {
  for (const Op op : all_ops())
    EXPECT_EQ(domain_of(op) == Domain::Onnx, ir_schema(op) != nullptr) << to_string(op);
}

TEST(OpTable, AnOpHasATypeRuleUnlessNoOperandTellsItsType) {
  std::vector<Op> declared;
  for (const Op op : all_ops()) {
    if (!has_type_rule(op)) declared.push_back(op);
  }
  EXPECT_THAT(declared, testing::ElementsAre(Op::Sizes, Op::Opaque, Op::Custom, Op::SequenceEmpty));
}

}  // namespace
}  // namespace opcast
