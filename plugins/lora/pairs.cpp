#include "lora/pairs.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lora {
namespace {

// The root mean square of a matrix's first column, or of as much of it as is quickly read.
double typical_size(const Input& input, const Tensor& up) {
  constexpr int64_t enough = 256;
  const std::vector<double> values =
      input.read(slice(slice(up, 1, 0, 1), 0, 0, std::min(up.size(0), enough)));
  double squares = 0;
  for (const double value : values) squares += value * value;
  return values.empty() ? 0 : std::sqrt(squares / static_cast<double>(values.size()));
}

// Whether the scaled values would lose more than a rounding in their own dtype. Below 2^-14, F16 has the
// fewer digits the smaller a number is, and trained values are near 2^-10.
bool needs_widening(const Input& input, const Tensor& up, double scale) {
  if (up.dtype().starts_with("F8")) return true;
  return up.dtype() == "F16" && std::abs(scale) < 0x1p-4 &&
         typical_size(input, up) * std::abs(scale) < 0x1p-14;
}

// The host refuses any overflow as it casts, but only here is the way out known. No trained value is large
// enough to overflow under a small scale, so those matrices are not read.
void check_fits_f16(const Input& input, const Tensor& up, float scale, std::string_view unscaled_target) {
  constexpr float small_scale = 64;
  constexpr float rounds_to_infinity = 65520;
  constexpr int64_t at_once = 65'536;
  if (up.dtype() != "F16" || std::abs(scale) <= small_scale) return;
  const Tensor flat = reshape(up, {-1});
  for (int64_t first = 0; first < flat.size(0); first += at_once) {
    for (const double value : input.read(slice(flat, 0, first, std::min(first + at_once, flat.size(0))))) {
      if (std::isnan(value) || std::abs(static_cast<float>(value) * scale) < rounds_to_infinity) continue;
      refuse(quote(up.name()), " has ", value, ", which times alpha / rank = ", scale,
             " is too large for its type. Widen the file first, with --target ", unscaled_target,
             " --dtype f32");
    }
  }
}

Pair in_other_order(const Entry& entry) {
  Pair pair = entry.pair;
  if (entry.layer.has_swapped_halves(pair.up.size(0), pair.down.size(1))) pair.up = swap_halves(pair.up);
  return pair;
}

// Each part gets the whole down matrix, and its rows of up.
void add_parts(const Entry& entry, Pairs& pairs) {
  const Layer& layer = entry.layer;
  const Pair pair = layer.is_single_file_name ? in_other_order(entry) : entry.pair;
  if (layer.covered().size() == 1) {
    pairs.emplace(Module{entry.component, layer.covered().front()}, pair);
    return;
  }
  const std::vector<int64_t> rows = layer.rows_of_parts(pair.down.size(1));
  int64_t start = 0;
  for (size_t part = 0; part < rows.size(); start += rows[part++]) {
    pairs.emplace(Module{entry.component, layer.diffusers[part]},
                  Pair{pair.down, slice(pair.up, 0, start, start + rows[part]), pair.alpha});
  }
}

// F32 holds every narrower type.
void give_one_dtype(std::vector<Tensor>& tensors) {
  const auto all_are = [&](const std::string& dtype) {
    return std::ranges::all_of(tensors, [&](const Tensor& each) { return each.dtype() == dtype; });
  };
  if (all_are(tensors.front().dtype())) return;
  const bool has_double =
      std::ranges::any_of(tensors, [](const Tensor& each) { return each.dtype() == "F64"; });
  for (Tensor& tensor : tensors) tensor = cast(tensor, has_double ? "F64" : "F32");
}

// The downs are stacked, and the ups stand on a block diagonal.
Pair fused(const std::map<size_t, const Entry*>& parts) {
  const Entry& first = *parts.begin()->second;
  const int64_t width = first.pair.down.size(1);
  std::vector<Tensor> downs;
  std::vector<Tensor> ups;
  for (const auto& [part, entry] : parts) {
    if (entry->pair.down.size(1) != width) {
      refuse(quote(entry->update.name()), " has a width of ", entry->pair.down.size(1), ", but ",
             quote(first.update.name()), ", which the output fuses with it, has ", width);
    }
    downs.push_back(entry->pair.down);
    ups.push_back(entry->pair.up);
  }
  give_one_dtype(downs);
  give_one_dtype(ups);
  const std::vector<int64_t> rows = first.layer.rows_of_parts(width);
  auto up = ups.begin();
  for (const auto& [own, entry] : parts) {
    std::vector<Tensor> column;
    column.reserve(rows.size());
    for (size_t part = 0; part < rows.size(); ++part) {
      column.push_back(part == own ? *up
                                   : fill(up->dtype(), {rows[part], up->size(1)}, 0,
                                          "they keep the parts of a fused module apart"));
    }
    *up++ = concat(column);
  }
  const Tensor down = concat(downs);
  return {down, concat(ups, 1), static_cast<double>(down.size(0))};
}

}  // namespace

void fold_scales(const Input& input, Adapter& adapter, Plan& plan) {
  const bool to_diffusers = input.target() == "diffusers";
  size_t widened = 0;
  for (Entry& entry : adapter.entries) {
    const std::optional<Tensor> alpha = entry.update.find(Role::alpha);
    if (!adapter.is_for_a_transformer && !alpha) continue;
    if (alpha)
      plan.tensors.drop(*alpha,
                        sentence("alpha / rank is multiplied into ", to_diffusers ? "lora_B" : "lora_up"));
    Pair& pair = entry.pair;
    if (pair.scale() == 1) continue;
    const auto scale = static_cast<float>(pair.scale());
    if (!std::isfinite(scale))
      refuse(quote(entry.update.name()), " has an alpha of ", pair.alpha, ", which is too large");
    check_fits_f16(input, pair.up, scale,
                   adapter.is_for_a_transformer || entry.stem.layout != "kohya" ? "as-is" : "kohya");
    const bool widens = needs_widening(input, pair.up, scale);
    widened += widens ? 1 : 0;
    pair.up = cast(multiply(pair.up, scalar(scale)), widens ? "F32" : pair.up.dtype());
    pair.alpha = static_cast<double>(pair.rank());
  }
  if (widened == 0) return;
  plan.notes.push_back(
      sentence(to_diffusers ? "lora_B" : "lora_up", " is F32 in ", widened, " of ", adapter.entries.size(),
               " modules, whose own dtype would lose digits when multiplied by alpha / rank"));
}

Pairs with_diffusers_paths(const Adapter& adapter) {
  Pairs pairs;
  for (const Entry& entry : adapter.entries) add_parts(entry, pairs);
  return pairs;
}

Pairs with_single_file_paths(const Adapter& adapter) {
  Pairs pairs;
  std::map<Module, std::map<size_t, const Entry*>> to_fuse;
  for (const Entry& entry : adapter.entries) {
    const Layer& layer = entry.layer;
    const Module module{entry.component, layer.single_file};
    if (entry.component != "transformer") {
      add_parts(entry, pairs);
    } else if (layer.part) {
      to_fuse[module][*layer.part] = &entry;
    } else {
      pairs.emplace(module, layer.is_single_file_name ? entry.pair : in_other_order(entry));
    }
  }
  for (const auto& [module, parts] : to_fuse) pairs.emplace(module, fused(parts));
  return pairs;
}

}  // namespace lora
