#include <weightport/sdk.hpp>

namespace {

using namespace weightport::sdk;

Rules flax_rules() {
  const Dim D("D"), F("F"), notes("notes");
  const Rules rules;
  rules.rename("notes.weight", "Embed_0/embedding", {notes, D});
  rules.drop("mask_note", "only pre-training reads it", {D});

  const Rules bar = rules.under("bars.{n}.", "Bar_{n}/");
  bar.rename("norm.weight", "LayerNorm_0/scale", {D});
  bar.split("qkv.weight", {"query/kernel", "key/kernel", "value/kernel"}, {3 * D, D}).transpose();
  bar.rename("conv.weight", "Conv_0/kernel", {F, D, 3}).permute({2, 1, 0});
  bar.rename("conv.bias", "Conv_0/bias", {F}).optional();
  return rules;
}

ConfigTable config_table() {
  const Dim D("D");
  return {
      .columns = {{.layout = "flax", .file = "config.json"}},
      .rows = {{.keys = {"width"}, .size = D},
               {.keys = {"bars"}, .count = "n"},
               {.keys = {"heads"}, .divides = D, .assumed = 2, .reason = "every released NoteNet has two"}}};
}

class NoteNet : public Family {
 public:
  Description describe() const override {
    return {.name = "notenet", .version = "1.0.0", .layouts = {{"original", ".pth"}, {"flax", ".msgpack"}}};
  }

  Match detect(const Input& input) const override {
    return best_of(input, {Fingerprint(input, "original").has("notes.weight").has("bars.{n}.qkv.weight"),
                           Fingerprint(input, "flax").has("Embed_0/embedding").has("Bar_{n}/query/kernel")});
  }

  Plan plan(const Input& input) const override {
    const Tables tables("original", {{"flax", flax_rules()}});
    const Model model = tables.read(input);
    Plan plan = tables.write(input, model);
    plan.config = configure(config_table(), input, model);
    if (input.target() == "flax") plan.folder = Folder{.weights = "flax_model.msgpack", .shards = false};
    return plan;
  }
};

}  // namespace

WEIGHTPORT_PLUGIN(NoteNet)
