// EVA-02: baaivision's classes and mmpretrain's ViTEVA02.
#include <string>
#include <weightport/sdk.hpp>

namespace eva02 {
namespace {

using namespace weightport::sdk;

// Width, MLP width, channels, patch side, patches along a side, head size, classes.
const Dim D("D"), F("F"), C("C"), P("P"), G("G"), H("H"), classes("classes");

Rules mmpretrain_rules() {
  const Rules rules;
  rules.rename("head.*", "head.fc.*", {classes, D}).optional();
  rules.drop("mask_token", "only pre-training reads it", {1, 1, D});
  rules.drop("lm_head.*", "only pre-training reads it", {any_size, D});

  const Rules backbone = rules.under("", "backbone.");
  backbone.keep("cls_token", {1, 1, D});
  backbone.keep("pos_embed", {1, G * G + 1, D});
  backbone.rename("patch_embed.proj.*", "patch_embed.projection.*", {D, C, P, P});
  backbone.rename("norm.*", "ln1.*", {D}).optional();
  backbone.rename("fc_norm.*", "ln2.*", {D}).optional();

  const Rules block = backbone.under("blocks.{n}.", "layers.{n}.");
  const Rules attention = block.under("attn.", "attn.");
  const Rules mlp = block.under("mlp.", "mlp.");
  for (const Rules& owner : {backbone, attention}) {
    owner.keep("rope.freqs_cos", {G * G, H});
    owner.keep("rope.freqs_sin", {G * G, H});
  }
  block.keep("norm1.*", {D});
  block.keep("norm2.*", {D});
  attention.keep("proj.*", {D, D});
  attention.join({"q_bias", zeros, "v_bias"}, "qkv.bias", {3 * D}).because("the original has no key bias");
  mlp.keep("w3.*", {D, F});

  attention.unless("split").keep("qkv.weight", {3 * D, D});
  mlp.unless("split").keep("w12.*", {2 * F, D});

  attention.when("split").join({"q_proj.weight", "k_proj.weight", "v_proj.weight"}, "qkv.weight", {3 * D, D});
  mlp.when("split").join({"w1.*", "w2.*"}, "w12.*", {2 * F, D});
  mlp.when("split").rename("ffn_ln.*", "norm.*", {F});
  return rules;
}

// Older files hold rope tables as [n, n, head], which today's classes of neither layout load.
Tensors with_flat_rope_tables(const Input& input) {
  Tensors tensors;
  for (const auto& [name, tensor] : input.tensors()) {
    const bool is_rope = name.ends_with("rope.freqs_cos") || name.ends_with("rope.freqs_sin");
    const bool is_grid = is_rope && tensor.rank() == 3 && tensor.size(0) == tensor.size(1);
    tensors.add(name, is_grid ? reshape(tensor, {-1, tensor.size(2)}) : tensor);
  }
  return tensors;
}

Fingerprint as_original(const Input& input) {
  Fingerprint marks(input, "original");
  marks.has("blocks.{n}.attn.q_bias").has("blocks.{n}.mlp.w3.weight").has("rope.freqs_cos");
  marks.lacks("blocks.{n}.mlp.fc2.weight", "the MLP of EVA-01, or of timm's EVA-02");
  marks.lacks("blocks.{n}.gamma_1", "mmpretrain has no place for layer scales");
  for (const char* bias : {"rel_pos_bias.{...}", "blocks.{n}.attn.relative_position_bias_table"}) {
    marks.lacks(bias, "mmpretrain has no place for relative position biases");
  }
  marks.variant(marks.find("blocks.{n}.attn.q_proj.weight") ? "split" : "fused");
  if (marks.find("lm_head.weight")) marks.variant("pre-training");
  if (marks.find("head.weight")) marks.variant("classifier");
  return marks;
}

Fingerprint as_mmpretrain(const Input& input) {
  Fingerprint marks(input, "mmpretrain", "backbone.");
  marks.has("layers.{n}.attn.qkv.bias").has("layers.{n}.mlp.w3.weight").has("rope.freqs_cos");
  marks.variant(marks.find("layers.{n}.mlp.norm.weight") ? "split" : "fused");
  if (input.contains("head.fc.weight")) marks.variant("classifier");
  return marks;
}

const char* python(bool value) { return value ? "True" : "False"; }

int64_t class_count(const Model& model) {
  return model.tensors.contains("head.weight") ? model.size(classes) : 0;
}

std::string mmpretrain_build(const Model& model) {
  const bool pools = model.tensors.contains("fc_norm.weight");
  const std::string arguments = sentence(
      "arch=dict(embed_dims=", model.size(D), ", num_layers=", model.count("n"),
      ", num_heads=", model.size(D) / model.size(H), ", feedforward_channels=", model.size(F),
      "), img_size=", model.size(G * P), ", patch_size=", model.size(P), ", in_channels=", model.size(C),
      ", sub_ln=", python(model.is("split")), ", final_norm=", python(model.tensors.contains("norm.weight")),
      ", out_type=", pools ? "'avg_featmap'" : "'cls_token'", ", norm_cfg=dict(type='LN', eps=1e-6)");
  const std::string head =
      class_count(model) == 0 ? ""
                              : sentence(", head=dict(type='LinearClsHead', num_classes=", class_count(model),
                                         ", in_channels=", model.size(D), ")");
  return sentence("mmpretrain.models.ImageClassifier(backbone=dict(type='ViTEVA02', ", arguments, ")", head,
                  ")");
}

// The class truncates the ratio times the width, so another ratio than the releases' aims half a unit high.
std::string mlp_ratio(const Model& model) {
  return model.size(F) == model.size(8 * D) / 3 ? "4*2/3" : sentence(model.size(F), ".5/", model.size(D));
}

std::string original_build(const Model& model) {
  const bool is_pretraining = model.tensors.contains("lm_head.weight");
  const std::string end =
      is_pretraining
          ? ""
          : sentence(", num_classes=", class_count(model),
                     ", intp_freq=True, use_mean_pooling=", python(model.tensors.contains("fc_norm.weight")));
  return sentence(is_pretraining ? "modeling_pretrain.VisionTransformerForMaskedImageModeling"
                                 : "modeling_finetune.VisionTransformer",
                  "(img_size=", model.size(G * P), ", patch_size=", model.size(P),
                  ", in_chans=", model.size(C), ", embed_dim=", model.size(D), ", depth=", model.count("n"),
                  ", num_heads=", model.size(D) / model.size(H), ", mlp_ratio=", mlp_ratio(model),
                  ", qkv_bias=True, rope=True, ",
                  model.is("split") ? "naiveswiglu=True, subln=True" : "swiglu=True",
                  ", norm_layer=functools.partial(torch.nn.LayerNorm, eps=1e-6)", end, ")");
}

class Eva02 : public Family {
 public:
  Description describe() const override {
    return {.name = "eva02",
            .version = "1.1.0",
            .summary = "EVA-02 vision transformers, pre-trained or fine-tuned",
            .layouts = {{"original", ".pth"}, {"mmpretrain", ".pth"}}};
  }

  Match detect(const Input& input) const override {
    return best_of(input, {as_original(input), as_mmpretrain(input)});
  }

  Plan plan(const Input& input) const override {
    const Tables tables("original", {{"mmpretrain", mmpretrain_rules()}});
    const Model model = tables.read(input, with_flat_rope_tables(input));
    if (model.size(D) % model.size(H) != 0) {
      refuse(quote(model.tensors.require("rope.freqs_cos").name()), " is for heads of size ", model.size(H),
             ", which does not divide the width, ", model.size(D));
    }
    const auto norm = model.tensors.find("norm.weight");
    const auto pooled_norm = model.tensors.find("fc_norm.weight");
    if (norm && pooled_norm && (input.source() == "original" || input.target() == "original")) {
      refuse("it has both ", quote(norm->name()), " and ", quote(pooled_norm->name()),
             ", but the original has one final norm or the other");
    }

    Plan plan = tables.write(input, model);
    if (!norm && !pooled_norm) {
      plan.notes.emplace_back(
          "the input has no final norm, so the output has neither norm (ln1) nor fc_norm (ln2)");
    }
    plan.build = input.target() == "original" ? original_build(model) : mmpretrain_build(model);
    return plan;
  }
};

}  // namespace
}  // namespace eva02

WEIGHTPORT_PLUGIN(eva02::Eva02)
