#include "generators/modules.hpp"

#include <array>
#include <utility>

// Symbols: D is the width, H the size of a head, F the MLP's inner width, T the text's width, P the pooled
// text's, C the input's channels, O the output's, and Q the number of a timestep's frequencies.
namespace weightport::generators {
namespace {

using sdk::Dim;
using sdk::Dims;

// Adds modules to a table, under a prefix for each layout.
struct Scope {
  std::vector<Module>* modules;
  std::string single_file{};
  std::string diffusers{};
  Holds layers_hold = Holds::weight_and_bias;
  std::string variant{};

  Scope under(const std::string& own, const std::string& theirs) const {
    return {modules, single_file + own, diffusers + theirs, layers_hold, variant};
  }

  Scope when(const std::string& name) const { return {modules, single_file, diffusers, layers_hold, name}; }

  Module& add(const std::string& own, const std::string& theirs, Dims shape, Holds holds) const {
    modules->push_back({.single_file = single_file + own,
                        .diffusers = {diffusers + theirs},
                        .shape = std::move(shape),
                        .holds = holds,
                        .variant = variant});
    return modules->back();
  }

  Module& layer(const std::string& own, const std::string& theirs, Dims shape) const {
    return add(own, theirs, std::move(shape), layers_hold);
  }

  void same(const std::string& path, Dims shape) const { layer(path, path, std::move(shape)); }
  void same(const std::string& path, Dims shape, Holds holds) const {
    add(path, path, std::move(shape), holds);
  }

  void fused(const std::string& own, const std::vector<std::string>& theirs,
             const std::vector<int64_t>& widths = {1, 1, 1}) const {
    int64_t total = 0;
    for (const int64_t width : widths) total += width;
    Module& module = layer(own, "", {total * Dim("D"), Dim("D")});
    module.diffusers.clear();
    for (const std::string& part : theirs) module.diffusers.push_back(diffusers + part);
    module.widths = widths;
  }

  // Two layers, from `inputs` to the model's width.
  void embedder(const std::string& first, const std::string& second, const Dim& inputs) const {
    layer(first, "linear_1", {Dim("D"), inputs});
    layer(second, "linear_2", {Dim("D"), Dim("D")});
  }
};

// diffusers' names for the image's or the text's half of a block with joint attention.
struct Stream {
  std::string own;  // Flux's and Qwen-Image's word for it
  std::vector<std::string> qkv;
  std::string out;
  std::string norm;    // before "q" and "k"
  std::string suffix;  // of "norm1" and "ff"
};

std::array<Stream, 2> streams() {
  return {{{"img", {"attn.to_q", "attn.to_k", "attn.to_v"}, "attn.to_out.0", "attn.norm_", ""},
           {"txt",
            {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"},
            "attn.to_add_out",
            "attn.norm_added_",
            "_context"}}};
}

void add_flux_norms(const Scope& scope, const std::string& theirs) {
  scope.add("norm.query_norm", theirs + "q", {Dim("H")}, Holds::scale);
  scope.add("norm.key_norm", theirs + "k", {Dim("H")}, Holds::scale);
}

void add_flux_attention(const Scope& block, const Stream& stream) {
  const Scope attention = block.under(stream.own + "_attn.", "");
  attention.fused("qkv", stream.qkv);
  attention.layer("proj", stream.out, {Dim("D"), Dim("D")});
  add_flux_norms(attention, stream.norm);
}

void add_final_layer(const Scope& top, const Dim& outputs) {
  const Dim D("D");
  top.layer("final_layer.adaLN_modulation.1", "norm_out.linear", {2 * D, D}).swapped = Swapped::always;
  top.layer("final_layer.linear", "proj_out", {outputs, D});
}

void add_flux_ends(const Scope& top, const std::string& embedders, const Dim& frequencies) {
  const Dim D("D");
  top.layer("img_in", "x_embedder", {D, Dim("C")});
  top.layer("txt_in", "context_embedder", {D, Dim("T")});
  top.under("time_in.", embedders + "timestep_embedder.").embedder("in_layer", "out_layer", frequencies);
  top.when("guidance")
      .under("guidance_in.", embedders + "guidance_embedder.")
      .embedder("in_layer", "out_layer", frequencies);
  add_final_layer(top, Dim("O"));
}

void add_sd3_stream(const Scope& block, const Scope& after_attention, const Stream& stream) {
  const Dim D("D");
  block.fused("attn.qkv", stream.qkv);
  block.when("qk_norm").add("attn.ln_q", stream.norm + "q", {Dim("H")}, Holds::weight);
  block.when("qk_norm").add("attn.ln_k", stream.norm + "k", {Dim("H")}, Holds::weight);
  after_attention.layer("attn.proj", stream.out, {D, D});
  after_attention.layer("mlp.fc1", "ff" + stream.suffix + ".net.0.proj", {4 * D, D});
  after_attention.layer("mlp.fc2", "ff" + stream.suffix + ".net.2", {D, 4 * D});
}

void add_wan_attention(const Scope& attention) {
  const Dim D("D");
  for (const std::string part : {"q", "k", "v"}) attention.layer(part, "to_" + part, {D, D});
  attention.layer("o", "to_out.0", {D, D});
  for (const char* norm : {"norm_q", "norm_k"}) attention.same(norm, {D}, Holds::weight);
}

void add_z_image_block(const Scope& top, const std::string& prefix, bool is_modulated) {
  const Dim D("D");
  const Dim F("F");
  Scope block = top.under(prefix, prefix);
  if (is_modulated) block.same("adaLN_modulation.0", {4 * D, Dim("E")});
  block.layers_hold = Holds::weight;
  const Scope attention = block.under("attention.", "attention.");
  attention.fused("qkv", {"to_q", "to_k", "to_v"});
  attention.layer("out", "to_out.0", {D, D});
  attention.layer("q_norm", "norm_q", {Dim("H")});
  attention.layer("k_norm", "norm_k", {Dim("H")});
  block.same("feed_forward.w1", {F, D});
  block.same("feed_forward.w2", {D, F});
  block.same("feed_forward.w3", {F, D});
  for (const char* norm : {"attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"})
    block.same(norm, {D});
}

}  // namespace

// K is the side of a patch, and G that of the grid of positions.
Transformer sd3() {
  const Dim D("D");
  const Dim K("K");
  Transformer model{"sd3", {}, {1536, 2432}};
  const Scope top{&model.modules};
  top.layer("x_embedder.proj", "pos_embed.proj", {D, Dim("C"), K, K});
  top.add("pos_embed", "pos_embed.pos_embed", {1, Dim("G") * Dim("G"), D}, Holds::itself);
  top.same("context_embedder", {D, Dim("T")});
  top.under("t_embedder.", "time_text_embed.timestep_embedder.").embedder("mlp.0", "mlp.2", 256);
  top.under("y_embedder.", "time_text_embed.text_embedder.").embedder("mlp.0", "mlp.2", Dim("P"));
  add_final_layer(top, K * K * Dim("O"));

  const auto [image, text] = streams();
  const Scope x = top.under("joint_blocks.{n}.x_block.", "transformer_blocks.{n}.");
  const Scope context = top.under("joint_blocks.{n}.context_block.", "transformer_blocks.{n}.");
  x.layer("adaLN_modulation.1", "norm1.linear", {Dim(), D});
  context.layer("adaLN_modulation.1", "norm1_context.linear", {Dim(), D}).swapped = Swapped::in_last_block;
  add_sd3_stream(x, x, image);
  add_sd3_stream(context, context.when("not_last"), text);

  const Scope second = x.under("attn2.", "attn2.");
  second.when("dual").fused("qkv", {"to_q", "to_k", "to_v"});
  second.when("dual").layer("proj", "to_out.0", {D, D});
  second.when("dual_qk_norm").add("ln_q", "norm_q", {Dim("H")}, Holds::weight);
  second.when("dual_qk_norm").add("ln_k", "norm_k", {Dim("H")}, Holds::weight);
  return model;
}

Transformer flux1() {
  const Dim D("D");
  Transformer model{"flux1", {}, {3072}};
  const Scope top{&model.modules};
  add_flux_ends(top, "time_text_embed.", 256);
  top.under("vector_in.", "time_text_embed.text_embedder.").embedder("in_layer", "out_layer", Dim("P"));

  const Scope block = top.under("double_blocks.{n}.", "transformer_blocks.{n}.");
  for (const Stream& stream : streams()) {
    block.layer(stream.own + "_mod.lin", "norm1" + stream.suffix + ".linear", {6 * D, D});
    add_flux_attention(block, stream);
    block.layer(stream.own + "_mlp.0", "ff" + stream.suffix + ".net.0.proj", {4 * D, D});
    block.layer(stream.own + "_mlp.2", "ff" + stream.suffix + ".net.2", {D, 4 * D});
  }

  const Scope single = top.under("single_blocks.{s}.", "single_transformer_blocks.{s}.");
  single.layer("modulation.lin", "norm.linear", {3 * D, D});
  single.fused("linear1", {"attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"}, {1, 1, 1, 4});
  single.layer("linear2", "proj_out", {D, 5 * D});
  add_flux_norms(single, "attn.norm_");
  return model;
}

Transformer flux2() {
  const Dim D("D");
  const Dim F("F");
  Transformer model{"flux2", {}, {3072, 4096, 6144}};
  const Scope top{.modules = &model.modules, .layers_hold = Holds::weight};
  add_flux_ends(top, "time_guidance_embed.", Dim("Q"));
  top.layer("single_stream_modulation.lin", "single_stream_modulation.linear", {3 * D, D});

  const Scope block = top.under("double_blocks.{n}.", "transformer_blocks.{n}.");
  for (const Stream& stream : streams()) {
    const std::string modulation = "double_stream_modulation_" + stream.own;
    top.layer(modulation + ".lin", modulation + ".linear", {6 * D, D});
    add_flux_attention(block, stream);
    block.layer(stream.own + "_mlp.0", "ff" + stream.suffix + ".linear_in", {2 * F, D});
    block.layer(stream.own + "_mlp.2", "ff" + stream.suffix + ".linear_out", {D, F});
  }

  const Scope single = top.under("single_blocks.{s}.", "single_transformer_blocks.{s}.");
  single.layer("linear1", "attn.to_qkv_mlp_proj", {3 * D + 2 * F, D});
  single.layer("linear2", "attn.to_out", {D, D + F});
  add_flux_norms(single, "attn.norm_");
  return model;
}

// A patch is Kt by Kh by Kw. I is the width of an image's embedding, and L the number of its tokens.
Transformer wan() {
  const Dim D("D");
  const Dim I("I");
  Transformer model{"wan", {}, {1536, 3072, 5120}};
  const Scope top{&model.modules};
  top.same("patch_embedding", {D, Dim("C"), Dim("Kt"), Dim("Kh"), Dim("Kw")});
  top.under("text_embedding.", "condition_embedder.text_embedder.").embedder("0", "2", Dim("T"));
  top.under("time_embedding.", "condition_embedder.time_embedder.").embedder("0", "2", Dim("Q"));
  top.layer("time_projection.1", "condition_embedder.time_proj", {6 * D, D});
  top.layer("head.head", "proj_out", {Dim("O") * Dim("Kt") * Dim("Kh") * Dim("Kw"), D});
  top.add("head.modulation", "scale_shift_table", {1, 2, D}, Holds::itself);

  const Scope image = top.when("image").under("img_emb.", "condition_embedder.image_embedder.");
  image.layer("proj.0", "norm1", {I});
  image.layer("proj.1", "ff.net.0.proj", {I, I});
  image.layer("proj.3", "ff.net.2", {D, I});
  image.layer("proj.4", "norm2", {D});
  image.when("last_frame").add("emb_pos", "pos_embed", {1, Dim("L"), I}, Holds::itself);

  const Scope block = top.under("blocks.{n}.", "blocks.{n}.");
  const Scope cross = block.under("cross_attn.", "attn2.");
  add_wan_attention(block.under("self_attn.", "attn1."));
  add_wan_attention(cross);
  cross.when("image_attention").layer("k_img", "add_k_proj", {D, D});
  cross.when("image_attention").layer("v_img", "add_v_proj", {D, D});
  cross.when("image_attention").add("norm_k_img", "norm_added_k", {D}, Holds::weight);
  block.when("cross_attn_norm").layer("norm3", "norm2", {D});
  block.layer("ffn.0", "ffn.net.0.proj", {Dim("F"), D});
  block.layer("ffn.2", "ffn.net.2", {D, Dim("F")});
  block.add("modulation", "scale_shift_table", {1, 6, D}, Holds::itself);
  return model;
}

Transformer qwen_image() {
  const Dim D("D");
  Transformer model{"qwen-image", {}, {3072}};
  const Scope top{&model.modules};
  top.same("img_in", {D, Dim("C")});
  top.same("txt_norm", {Dim("T")}, Holds::weight);
  top.same("txt_in", {D, Dim("T")});
  top.same("time_text_embed.timestep_embedder.linear_1", {D, 256});
  top.same("time_text_embed.timestep_embedder.linear_2", {D, D});
  top.when("layered").same("time_text_embed.addition_t_embedding.weight", {2, D}, Holds::itself);
  top.same("norm_out.linear", {2 * D, D});
  top.same("proj_out", {Dim("O"), D});

  const Scope block = top.under("transformer_blocks.{n}.", "transformer_blocks.{n}.");
  for (const Stream& stream : streams()) {
    block.same(stream.own + "_mod.1", {6 * D, D});
    for (const std::string& part : stream.qkv) block.same(part, {D, D});
    block.same(stream.out, {D, D});
    for (const char* part : {"q", "k"}) block.same(stream.norm + part, {Dim("H")}, Holds::weight);
    block.same(stream.own + "_mlp.net.0.proj", {4 * D, D});
    block.same(stream.own + "_mlp.net.2", {D, 4 * D});
  }
  return model;
}

// E is the width of a timestep's embedding. "2-1" is a patch of 2 by 2 in 1 frame.
Transformer z_image() {
  const Dim D("D");
  const Dim E("E");
  Transformer model{"z-image", {}, {3840}};
  const Scope top{&model.modules};
  top.layer("x_embedder", "all_x_embedder.2-1", {D, 4 * Dim("C")});
  top.same("cap_embedder.0", {Dim("T")}, Holds::weight);
  top.same("cap_embedder.1", {D, Dim("T")});
  top.same("t_embedder.mlp.0", {1024, 256});
  top.same("t_embedder.mlp.2", {E, 1024});
  for (const char* token : {"x_pad_token", "cap_pad_token"}) top.same(token, {1, D}, Holds::itself);
  const Scope last = top.under("final_layer.", "all_final_layer.2-1.");
  last.same("adaLN_modulation.1", {D, E});
  last.same("linear", {4 * Dim("C"), D});
  add_z_image_block(top, "layers.{n}.", true);
  add_z_image_block(top, "noise_refiner.{r}.", true);
  add_z_image_block(top, "context_refiner.{r}.", false);
  return model;
}

std::vector<Transformer> transformers() { return {sd3(), flux1(), flux2(), wan(), qwen_image(), z_image()}; }

}  // namespace weightport::generators
