#include "lora/paths.hpp"

#include <array>
#include <charconv>
#include <utility>

#include "lora/stems.hpp"

namespace lora {
namespace {

using weightport::sdk::Dim;
using weightport::sdk::Dims;
using weightport::sdk::sentence;
using Renames = std::span<const std::pair<std::string_view, std::string_view>>;

std::optional<int> take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  int number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
    return std::nullopt;
  if (digits.size() > 1 && digits.front() == '0') return std::nullopt;
  text.remove_prefix(digits.size());
  return number;
}

// What a path has in common with its pattern, however it is spelt.
std::string letters_of(std::string_view path) {
  std::string letters;
  for (size_t i = 0; i < path.size(); ++i) {
    if (path[i] == '{') i += 2;
    if (i < path.size() && path[i] >= 'a' && path[i] <= 'z') letters += path[i];
  }
  return letters;
}

// The numbers that a path with underscores has for the pattern's "{n}".
std::optional<std::vector<int>> numbers_in(std::string_view flat, std::string_view pattern) {
  std::vector<int> numbers;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '{') {
      const std::optional<int> number = take_number(flat);
      if (!number) return std::nullopt;
      numbers.push_back(*number);
      i += 2;
    } else if (!take(flat, pattern[i] == '.' ? "_" : pattern.substr(i, 1))) {
      return std::nullopt;
    }
  }
  return flat.empty() ? std::optional(numbers) : std::nullopt;
}

std::string numbered(std::string pattern, const std::vector<int>& numbers) {
  for (const int number : numbers) pattern.replace(pattern.find('{'), 3, std::to_string(number));
  return pattern;
}

constexpr auto outside_the_blocks = std::to_array<Renames::value_type>({
    {"input_blocks_0_0", "conv_in"},
    {"out_0", "conv_norm_out"},
    {"out_2", "conv_out"},
    {"time_embed_0", "time_embedding_linear_1"},
    {"time_embed_2", "time_embedding_linear_2"},
    {"label_emb_0_0", "add_embedding_linear_1"},
    {"label_emb_0_2", "add_embedding_linear_2"},
});

constexpr auto in_a_resnet = std::to_array<Renames::value_type>({
    {"in_layers_0", "norm1"},
    {"in_layers_2", "conv1"},
    {"out_layers_0", "norm2"},
    {"out_layers_3", "conv2"},
    {"emb_layers_1", "time_emb_proj"},
    {"skip_connection", "conv_shortcut"},
});

std::optional<std::string> renamed(std::string_view name, Renames renames, const std::string& prefix = {}) {
  for (const auto& [from, to] : renames) {
    if (name == from) return sentence(prefix, to);
  }
  return std::nullopt;
}

std::optional<std::string> sgm_layer(const std::string& block, int64_t number, std::string_view rest) {
  if (take(rest, "_0_")) return renamed(rest, in_a_resnet, sentence(block, "_resnets_", number, "_"));
  if (take(rest, "_1_")) return sentence(block, "_attentions_", number, "_", rest);
  return std::nullopt;
}

// A single file numbers the UNet's layers straight through, as SGM does, and counts conv_in first on the way
// down. A sampler anywhere but last in its block would mean blocks of another length.
std::optional<std::string> from_sgm(std::string_view name, int64_t layers_per_block) {
  if (auto outside = renamed(name, outside_the_blocks)) return outside;
  if (take(name, "middle_block")) {
    return take(name, "_2_") ? renamed(name, in_a_resnet, "mid_block_resnets_1_")
                             : sgm_layer("mid_block", 0, name);
  }
  const bool is_down = take(name, "input_blocks_");
  if (!is_down && !take(name, "output_blocks_")) return std::nullopt;
  const int64_t n = take_number(name).value_or(-1) - (is_down ? 1 : 0);
  if (n < 0) return std::nullopt;
  const std::string block = sentence(is_down ? "down_blocks_" : "up_blocks_", n / (layers_per_block + 1));
  const int64_t place = n % (layers_per_block + 1);
  if (place == layers_per_block) {
    if (is_down) return name == "_0_op" ? std::optional(block + "_downsamplers_0_conv") : std::nullopt;
    if (name == "_1_conv" || name == "_2_conv") return block + "_upsamplers_0_conv";
  }
  return sgm_layer(block, place, name);
}

Dims any_matrix() { return {Dim(), Dim()}; }

// For a norm or an embedding, which only a merge can change.
Dims no_matrix() { return {}; }

void add_modules(generators::Transformer& table, std::string_view prefix, const Dims& shape,
                 std::initializer_list<std::string_view> paths) {
  for (const std::string_view path : paths)
    table.modules.push_back({sentence(prefix, path), {sentence(prefix, path)}, shape});
}

generators::Transformer unet_table() {
  generators::Transformer table{"unet", {}, {}};
  add_modules(
      table, "", any_matrix(),
      {"conv_in", "conv_out", "time_embedding.linear_1", "time_embedding.linear_2", "add_embedding.linear_1",
       "add_embedding.linear_2", "down_blocks.{b}.downsamplers.0.conv", "up_blocks.{b}.upsamplers.0.conv"});
  add_modules(table, "", no_matrix(), {"conv_norm_out"});
  for (const std::string block : {"down_blocks.{b}.", "mid_block.", "up_blocks.{b}."}) {
    const std::string resnet = block + "resnets.{j}.";
    add_modules(table, resnet, any_matrix(), {"conv1", "conv2", "time_emb_proj", "conv_shortcut"});
    add_modules(table, resnet, no_matrix(), {"norm1", "norm2"});
    const std::string attention = block + "attentions.{j}.";
    add_modules(table, attention, any_matrix(), {"proj_in", "proj_out"});
    add_modules(table, attention, no_matrix(), {"norm"});
    const std::string layer = attention + "transformer_blocks.{t}.";
    add_modules(table, layer, any_matrix(),
                {"attn1.to_q", "attn1.to_k", "attn1.to_v", "attn1.to_out.0", "attn2.to_q", "attn2.to_k",
                 "attn2.to_v", "attn2.to_out.0", "ff.net.0.proj", "ff.net.2"});
    add_modules(table, layer, no_matrix(), {"norm1", "norm2", "norm3"});
  }
  return table;
}

// Its names in a single file are OpenCLIP's.
generators::Transformer clip_table() {
  const std::string block = "transformer.resblocks.{n}.";
  const std::string layer = "text_model.encoder.layers.{n}.";
  const std::string attention = layer + "self_attn.";
  return {"clip",
          {{.single_file = block + "attn.in_proj",
            .diffusers = {attention + "q_proj", attention + "k_proj", attention + "v_proj"},
            .shape = any_matrix(),
            .widths = {1, 1, 1}},
           {block + "attn.out_proj", {attention + "out_proj"}, any_matrix()},
           {block + "mlp.c_fc", {layer + "mlp.fc1"}, any_matrix()},
           {block + "mlp.c_proj", {layer + "mlp.fc2"}, any_matrix()},
           {"text_projection", {"text_projection"}, any_matrix()},
           {block + "ln_1", {layer + "layer_norm1"}},
           {block + "ln_2", {layer + "layer_norm2"}},
           {"ln_final", {"text_model.final_layer_norm"}},
           {"token_embedding", {"text_model.embeddings.token_embedding"}},
           {"positional_embedding", {"text_model.embeddings.position_embedding"}}},
          {}};
}

generators::Transformer t5_table() {
  generators::Transformer table{"t5", {}, {}};
  add_modules(table, "encoder.block.{n}.layer.", any_matrix(),
              {"0.SelfAttention.q", "0.SelfAttention.k", "0.SelfAttention.v", "0.SelfAttention.o",
               "1.DenseReluDense.wi_0", "1.DenseReluDense.wi_1", "1.DenseReluDense.wo"});
  add_modules(table, "encoder.block.{n}.layer.", no_matrix(),
              {"0.layer_norm", "1.layer_norm", "0.SelfAttention.relative_attention_bias"});
  add_modules(table, "", no_matrix(), {"shared", "encoder.final_layer_norm"});
  return table;
}

}  // namespace

bool Layer::has_swapped_halves(int64_t rows, int64_t columns) const {
  return row->swapped == generators::Swapped::always ||
         (row->swapped == generators::Swapped::in_last_block && rows - columns == columns);
}

std::vector<int64_t> Layer::rows_of_parts(int64_t columns) const {
  std::vector<int64_t> rows = row->widths;
  for (int64_t& each : rows) each *= columns;
  return rows;
}

Architecture::Architecture(generators::Transformer table) : table_(std::move(table)) {
  for (size_t row = 0; row < table_.modules.size(); ++row) {
    const generators::Module& module = table_.modules[row];
    // diffusers' first, so that a path which both have counts as that.
    for (size_t part = 0; part < module.diffusers.size(); ++part)
      spellings_.emplace(letters_of(module.diffusers[part]), Spelling{row, part});
    spellings_.emplace(letters_of(module.single_file), Spelling{row, std::nullopt});
  }
}

std::optional<Layer> Architecture::find(std::string_view path, int64_t layers_per_block) const {
  std::string flat = with_underscores(path);
  if (name() == "unet") flat = from_sgm(flat, layers_per_block).value_or(flat);
  if (name() == "clip" &&
      (flat.starts_with("encoder_") || flat.starts_with("embeddings_") || flat.starts_with("final_")))
    flat = with_underscores(text_model) + flat;
  for (auto [each, end] = spellings_.equal_range(letters_of(flat)); each != end; ++each) {
    const auto& [row, in_diffusers] = each->second;
    const generators::Module& module = table_.modules[row];
    const auto numbers =
        numbers_in(flat, in_diffusers ? module.diffusers[*in_diffusers] : module.single_file);
    if (!numbers) continue;
    Layer layer{.row = &module,
                .single_file = numbered(module.single_file, *numbers),
                .is_single_file_name = !in_diffusers};
    for (const std::string& part : module.diffusers) layer.diffusers.push_back(numbered(part, *numbers));
    if (module.diffusers.size() > 1) layer.part = in_diffusers;
    return layer;
  }
  return std::nullopt;
}

const std::vector<Architecture>& denoisers() {
  static const std::vector<Architecture> all = [] {
    std::vector<Architecture> found{Architecture(unet_table())};
    for (generators::Transformer& table : generators::transformers()) found.emplace_back(std::move(table));
    return found;
  }();
  return all;
}

const Architecture& clip() {
  static const Architecture architecture(clip_table());
  return architecture;
}

const Architecture& t5() {
  static const Architecture architecture(t5_table());
  return architecture;
}

}  // namespace lora
