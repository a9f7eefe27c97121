#include "lora/base_models.hpp"

#include <algorithm>
#include <numeric>

#include "lora/stems.hpp"

namespace lora {
namespace {

using Names = std::map<std::string, std::string>;

// How the name of a module's main tensor ends. Empty for a tensor that is a module by itself.
std::string_view main_end(const std::string& name, const Names& names) {
  constexpr std::string_view scale = ".scale";
  if (name.ends_with(".weight")) return ".weight";
  if (name.ends_with(".in_proj_weight")) return "_weight";
  const bool is_norm =
      name.ends_with(scale) && !names.contains(name.substr(0, name.size() - scale.size()) + ".weight");
  return is_norm ? scale : "";
}

int64_t layers_per_block_in(const Names& names) {
  int64_t layers = 0;
  while (names.contains(sentence("down_blocks.0.resnets.", layers, ".conv1.weight")) ||
         names.contains(sentence("input_blocks.", layers + 1, ".0.in_layers.2.weight"))) {
    ++layers;
  }
  return layers > 0 ? layers : usual_layers_per_block;
}

// The one that knows the most of these paths, if that is more than half.
const Architecture* architecture_of(const std::vector<std::string>& paths, int64_t layers_per_block) {
  std::vector<const Architecture*> all{&clip(), &t5()};
  for (const Architecture& each : denoisers()) all.push_back(&each);
  const Architecture* best = nullptr;
  auto most = std::ssize(paths) / 2;
  for (const Architecture* each : all) {
    const auto known = std::ranges::count_if(
        paths, [&](const std::string& path) { return each->find(path, layers_per_block).has_value(); });
    if (known <= most) continue;
    best = each;
    most = known;
  }
  return best;
}

}  // namespace

BaseModel::BaseModel(const Tensors& tensors, const Names& names)
    : layers_per_block_(layers_per_block_in(names)) {
  std::vector<std::string> paths;
  std::vector<Rows> modules;
  for (const auto& [name, stored] : names) {
    const Shape shape = tensors.require(stored).shape();
    Rows rows{{stored, "", 0, shape.empty() ? 1 : shape[0]}, shape.size() > 1 ? shape[1] : 0};
    if (name == "text_projection" && shape.size() == 2) {
      rows.piece.is_transposed = true;
      std::swap(rows.piece.rows, rows.columns);
    }
    by_flat_path_.emplace(with_underscores(name), std::pair(name, rows.piece));
    if (name.ends_with("bias")) continue;
    const std::string_view end = main_end(name, names);
    paths.push_back(name.substr(0, name.size() - end.size()));
    if (!end.empty()) {
      rows.piece.bias = sentence(stored.substr(0, stored.size() - end.size()), end.front(), "bias");
      by_flat_path_.emplace(with_underscores(paths.back()), std::pair(paths.back(), rows.piece));
    }
    modules.push_back(std::move(rows));
  }
  architecture_ = architecture_of(paths, layers_per_block_);
  if (architecture_ == nullptr) return;
  for (size_t i = 0; i < paths.size(); ++i) add_diffusers_paths(paths[i], modules[i]);
}

void BaseModel::add_diffusers_paths(const std::string& path, const Rows& whole) {
  const std::optional<Layer> layer = architecture_->find(path, layers_per_block_);
  if (!layer) return;
  Rows rows = whole;
  rows.is_swapped = layer->is_single_file_name && layer->has_swapped_halves(whole.piece.rows, whole.columns);
  if (layer->covered().size() == 1) {
    by_diffusers_path_.emplace(layer->covered().front(), rows);
    return;
  }
  const std::vector<int64_t> parts = layer->rows_of_parts(whole.columns);
  if (std::accumulate(parts.begin(), parts.end(), int64_t{0}) != whole.piece.rows) return;
  for (size_t part = 0; part < parts.size(); ++part) {
    rows.piece.rows = parts[part];
    by_diffusers_path_.emplace(layer->diffusers[part], rows);
    rows.piece.first_row += parts[part];
  }
}

std::vector<Piece> BaseModel::find_literally(std::string_view path) const {
  const auto [first, end] = by_flat_path_.equal_range(with_underscores(path));
  if (first == end) return {};
  for (auto each = first; each != end; ++each) {
    if (each->second.first == path) return {each->second.second};
  }
  if (std::next(first) != end) {
    refuse(quote(path), " may stand for ", quote(first->second.second.weight), " or ",
           quote(std::next(first)->second.second.weight));
  }
  return {first->second.second};
}

std::vector<Piece> BaseModel::find(std::string_view path) const {
  std::vector<Piece> pieces = find_literally(path);
  if (!pieces.empty() || architecture_ == nullptr) return pieces;
  // ComfyUI names a norm's difference after the tensor.
  if (path.ends_with(".scale")) path = path.substr(0, path.rfind('.'));
  const std::optional<Layer> layer = architecture_->find(path, layers_per_block_);
  if (!layer) return {};
  for (const std::string& part : layer->covered()) {
    const auto found = by_diffusers_path_.find(part);
    if (found == by_diffusers_path_.end()) return {};
    const auto& [piece, columns, is_swapped] = found->second;
    pieces.push_back(piece);
    if (is_swapped == (layer->is_single_file_name && layer->has_swapped_halves(piece.rows, columns)))
      continue;
    if (piece.rows % 2 != 0) return {};
    pieces.back().first_row = pieces.back().rows = piece.rows / 2;
    pieces.push_back(pieces.back());
    pieces.back().first_row = 0;
  }
  return pieces;
}

}  // namespace lora
