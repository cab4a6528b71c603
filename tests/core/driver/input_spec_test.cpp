#include "driver/input_spec.h"

#include <utility>

#include "formats/expect_error.h"

namespace opcast {
namespace {

TEST(InputSpec, TakesWhatPeopleType) {
  const std::vector<std::pair<const char*, const char*>> spellings = {
      {"x:float32[batch,3,224,224]", "x:float32[batch,3,224,224]"},
      {" x : Float32 [ Batch , 3 ] ", "x:float32[Batch,3]"},
      {"x:torch.float32[-1,?]", "x:float32[?,?]"},
      {"x:float[]", "x:float32[]"},
      {"ids:LONG(2,)", "ids:int64[2]"},
      {"x:f32[1x3x224x224]", "x:float32[1,3,224,224]"},
      {"x:1x3x224x224", "x:[1,3,224,224]"},
      {"x:float32:1X3", "x:float32[1,3]"},
      {"x:float 1x3", "x:float32[1,3]"},
      {"batchx3x-1x?", "[batch,3,?,?]"},
      {"half[max_len]", "float16[max_len]"},
      {"x:f32[x1]", "x:float32[x1]"},
      {"x:f32[max1]", "x:float32[max1]"},
      {"x:f32[NxCx224x224]", "x:float32[N,C,224,224]"},
      {"x:BxTx64", "x:[B,T,64]"},
      {"x:f32[Axis]", "x:float32[Axis]"},
      {"x:f32[1  3 -1]", "x:float32[1,3,?]"},
      {"x:f32[none,None]", "x:float32[?,?]"},
      {"x:2,3", "x:[2,3]"},
      {"input:0:int[2]", "input:0:int32[2]"},
      {"batch.ids:i64[b]@0..30521", "batch.ids:int64[b]@0..30521"},
      {"n:int @ -3..3", "n:int@-3..3"},
      {"n:int=-4", "n:int=-4"},
      {"scale:float=0.5", "scale:float=0.5"},
      {"flag:bool=True", "flag:bool=true"},
      {"flag:bool", "flag:bool"},
      {"mask:None", "mask:none"},
  };
  for (const auto& [typed, canonical] : spellings) {
    EXPECT_EQ(to_string(parse_input_spec(typed)), canonical);
    EXPECT_EQ(to_string(parse_input_spec(canonical)), canonical);
  }
}

TEST(InputSpec, NamesTheCauseOfAMistake) {
  const std::vector<std::pair<const char*, const char*>> mistakes = {
      {"", "no type"},
      {"x", "ambiguous"},
      {"x:float32", "no shape"},
      {"x:flaot32[2]", "did you mean float32"},
      {"x[2]", "needs a colon"},
      {"x:float32[2,3", "does not end with ']'"},
      {"x:float32[2,,3]", "empty axis"},
      {"x:float32[batch size]", "axis 'batch size'"},
      {"x:float32[2.5]", "axis '2.5'"},
      {"x:float32[-2]", "negative"},
      {"x:float32[9999999999,9999999999]", "past the limit"},
      {"x:float32[2],y:float32[2]", "several inputs"},
      {"n:int=1.5", "not of type int"},
      {"x:int64[2]@5..1", "range"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_ERROR(UsageError, parse_input_spec(mistake.first), mistake.second);
  }
  EXPECT_ERROR(UsageError, parse_input_specs({"x:f32[]", "x:f32[]"}), "two input specs");
}

}  // namespace
}  // namespace opcast
