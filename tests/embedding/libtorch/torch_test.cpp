#include <gmock/gmock.h>

#include <weightport/torch.hpp>

#include "support/refusal.hpp"

namespace weightport::test {
namespace {

struct Model : torch::nn::Module {
  std::shared_ptr<Module> head = register_module("head", std::make_shared<Module>());
  torch::Tensor weight = head->register_parameter("weight", at::zeros({2, 3}, at::kDouble));
  torch::Tensor steps = register_buffer("steps", at::zeros({}, at::kLong));
};

struct Torch : testing::Test {
  Conversion plan(std::optional<DType> dtype = {}) const {
    return Host().plan(Checkpoint::from_memory(tensors), {.target = "as-is", .dtype = dtype});
  }

  const torch::Tensor weight = at::linspace(-1, 1, 6).reshape({2, 3});
  const std::int64_t steps = 7;
  std::vector<MemoryTensor> tensors{{.info = {"head.weight", DType::f32, {2, 3}}, .data = weight.data_ptr()},
                                    {.info = {"steps", DType::i64, {}}, .data = &steps}};
  Model model;
};

TEST_F(Torch, TensorsComeByNameAndAreCastAsLibTorchCasts) {
  const auto read = read_torch_tensors(plan(DType::bf16));
  EXPECT_THAT(read.keys(), testing::UnorderedElementsAre("head.weight", "steps"));
  ASSERT_EQ(read["head.weight"].scalar_type(), at::kBFloat16);
  EXPECT_TRUE(read["head.weight"].equal(weight.to(at::kBFloat16)));
  EXPECT_EQ(read["steps"].item<std::int64_t>(), steps);
}

TEST_F(Torch, AModuleKeepsItsTypesAndGradients) {
  load_into(model, plan());
  EXPECT_TRUE(model.weight.equal(weight.to(at::kDouble)));
  EXPECT_TRUE(model.weight.requires_grad());
  EXPECT_EQ(model.steps.item<std::int64_t>(), steps);
}

TEST_F(Torch, AMisfitIsNamedAndChangesNothing) {
  const auto load = [&] { load_into(model, plan()); };
  tensors[1].info.name = "epochs";
  EXPECT_THAT(load, Refuses(Failure::misfit, "'epochs' is not in the module", "'steps' is missing"));
  tensors[1].info = {"steps", DType::i64, {1}};
  EXPECT_THAT(load, Refuses(Failure::misfit, "'steps' has shape [1]"));
  tensors[1].info = {"steps", DType::f64, {}};
  EXPECT_THAT(load, Refuses(Failure::misfit, "'steps' is Double"));
  EXPECT_FALSE(model.weight.any().item<bool>());
}

}  // namespace
}  // namespace weightport::test
