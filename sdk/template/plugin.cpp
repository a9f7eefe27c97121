// Converts a made-up model between two layouts. Put your model's names here and in sample.tsv.
#include <weightport/sdk.hpp>

namespace {

using namespace weightport::sdk;

// The original's name comes first, and the shape is the original's. Each rule runs both ways.
Rules ported_rules() {
  const Dim D("D"), V("V");
  const Rules rules;
  rules.rename("token_table", "embedding.weight", {V, D});
  rules.drop("mask_token", "only pre-training reads it", {1, D});

  // {n} is a block's number, and ".*" stands for both .weight and .bias.
  const Rules block = rules.under("mixers.{n}.", "layers.{n}.");
  block.split("qkv.*", {"query.*", "key.*", "value.*"}, {3 * D, D});
  block.rename("up", "up.kernel", {2 * D, D}).transpose();
  return rules;
}

class Plugin : public Family {
 public:
  Description describe() const override {
    return {.name = "@NAME@",
            .version = "0.1.0",
            .summary = "a made-up model",
            .layouts = {{"original", ".pth"}, {"ported", ".safetensors"}}};
  }

  // A few names that no other model has together.
  Match detect(const Input& input) const override {
    return best_of(input, {Fingerprint(input, "original").has("token_table").has("mixers.{n}.up"),
                           Fingerprint(input, "ported").has("embedding.weight").has("layers.{n}.up.kernel")});
  }

  Plan plan(const Input& input) const override {
    return Tables("original", {{"ported", ported_rules()}}).convert(input);
  }
};

}  // namespace

WEIGHTPORT_PLUGIN(Plugin)
