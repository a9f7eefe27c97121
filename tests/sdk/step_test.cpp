#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

TEST(Step, GivesItsOperandsOnlyAsTheirOwnType) {
  std::array<int32_t, 2> in{7, 8};
  std::array<float, 2> out{};
  Shape in_shape{2, 1};
  Shape out_shape{2};
  const DLTensor input{.data = in.data(),
                       .device = {kDLCPU, 0},
                       .ndim = 2,
                       .dtype = {kDLInt, 32, 1},
                       .shape = in_shape.data()};
  const DLTensor output{.data = out.data(),
                        .device = {kDLCPU, 0},
                        .ndim = 1,
                        .dtype = {kDLFloat, 32, 1},
                        .shape = out_shape.data()};
  const Step step({.context = R"({"step": "widen", "arguments": {}})"}, {&input, 1}, output);

  EXPECT_EQ(step.input_count(), 1);
  EXPECT_EQ(step.input_shape(0), in_shape);
  EXPECT_EQ(step.output_shape(), out_shape);
  EXPECT_EQ(step.input<int32_t>(0).back(), 8);
  EXPECT_EQ(step.output<float>().data(), out.data());
  EXPECT_THAT([&] { step.input<float>(0); }, ThrowsMessage<Refusal>(HasSubstr("dtype")));
  EXPECT_THAT([&] { step.input<int32_t>(1); }, ThrowsMessage<Refusal>(HasSubstr("no input 1")));
}

}  // namespace
}  // namespace weightport::sdk
