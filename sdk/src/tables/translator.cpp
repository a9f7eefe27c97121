#include "tables/translator.hpp"

#include "concat_parts.hpp"

namespace weightport::sdk::detail {

Translator::Translator(const Matching& matching, const Input& input, SetAside* set_aside, size_t slices)
    : matching_(matching),
      input_(input),
      set_aside_(set_aside),
      from_(matching.side()),
      to_(from_ == hub_side ? layout_side : hub_side),
      terms_left_(spare_terms + terms_for_each_input * (input.size() + slices)) {}

Tensors Translator::translate(const Tensors& tensors) {
  Tensors out = tensors.emptied();
  const Table& table = matching_.table();
  for (size_t i = 0; i < table.size(); ++i) {
    for (const auto& [place, instance] : matching_.instances(i)) {
      for (size_t member = 0; member < instance.size(); ++member) {
        translate({table[i], table[i].members[member], place}, instance[member], out);
      }
    }
    for (const auto& [name, stack] : std::exchange(stacks_, {})) {
      if (std::ssize(stack.slices) != stack.height) {
        refuse(quote(name), " needs ", stack.height, " tensors such as ", quote(stack.slices.front().name()),
               ", but there are ", stack.slices.size());
      }
      std::vector<Tensor> parts;
      std::ranges::transform(stack.slices, std::back_inserter(parts), as_stack_of_one);
      add(out, name, concat(parts));
    }
  }
  if (set_aside_ != nullptr && to_ == layout_side) {
    for (const auto& [name, tensor] : set_aside_->extras) out.add(name, tensor);
  }
  add_fills(to_, to_ == hub_side ? out : tensors, out);
  return out;
}

Tensors Translator::normalise_hub(const Tensors& tensors) {
  Tensors out = tensors;
  const Table& table = matching_.table();
  for (size_t i = 0; i < table.size(); ++i) {
    if (!table[i].statement.never_written) continue;
    for (const auto& [place, instance] : matching_.instances(i)) {
      for (const auto& found : instance) out.drop(found.front()->first, table[i].statement.reason);
    }
  }
  add_fills(hub_side, tensors, out);
  return out;
}

void Translator::add(Tensors& out, const std::string& name, const Tensor& tensor) {
  if (tensor.node()->terms > terms_left_)
    misuse("the rules make far too much of this input, at ", quote(name));
  terms_left_ -= tensor.node()->terms;
  out.add(name, tensor);
}

void Translator::add_fills(Side side, const Tensors& hub, Tensors& out) {
  for (const CheckedRule& rule : matching_.table()) {
    if (!rule.statement.fill || !matching_.is_active(rule)) continue;
    size_t places_left = hub.size() + 1;
    const bool is_whole = matching_.each_place(rule, [&](const Place& place) {
      for (const Member& member : rule.members) add_fill({rule, member, place}, side, hub, out);
      return --places_left > 0;
    });
    if (!is_whole && !rule.indices.empty()) refuse("the numbering {", rule.indices.front(), "} has a gap");
  }
}

std::string Translator::name_of(const Site& site, const Pattern& pattern) const {
  return matching_.name_at(pattern, site.rule, site.place);
}

std::string Translator::key_of_zeros(const Site& site, size_t part) const {
  return sentence(name_of(site, site.member.pieces[layout_side].front().name.value()), zeros, part);
}

std::optional<Tensor> Translator::find_zeros_set_aside(const std::string& key) const {
  if (set_aside_ == nullptr || !set_aside_->zeros.contains(key)) return std::nullopt;
  return set_aside_->zeros.at(key);
}

void Translator::add_fill(const Site& site, Side side, const Tensors& hub, Tensors& out) {
  const Fill& constant = site.rule.statement.fill.value();
  for (const Piece& piece : site.member.pieces[side]) {
    if (!piece.name) continue;
    const std::string name = name_of(site, *piece.name);
    if (out.contains(name)) continue;
    const std::string dtype =
        site.rule.fill_like ? hub.require(name_of(site, *site.rule.fill_like)).dtype() : constant.dtype;
    const Shape shape = matching_.sizes().shape(piece.shapes.back(), site.where());
    add(out, name, sdk::fill(dtype, shape, constant.value, site.rule.statement.reason));
  }
}

Tensor Translator::moved(Tensor tensor, const Site& site, const Piece& piece, bool backwards) const {
  const std::vector<Move>& moves = site.member.moves;
  for (size_t step = 0; step < moves.size(); ++step) {
    const size_t i = backwards ? moves.size() - 1 - step : step;
    if (moves[i].kind == Move::swap_halves) {
      tensor = swap_halves(tensor);
    } else if (moves[i].kind == Move::reshape) {
      tensor = reshape(tensor, matching_.sizes().shape(piece.shapes[backwards ? i : i + 1], site.where()));
    } else {
      tensor = permute(tensor, backwards ? inverse_of(moves[i].axes) : moves[i].axes);
    }
  }
  return tensor;
}

Shape Translator::inverse_of(const Shape& axes) {
  Shape inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[static_cast<size_t>(axes[i])] = static_cast<int64_t>(i);
  return inverse;
}

int64_t Translator::part_length(const Site& site, size_t part, int64_t equal) const {
  const std::vector<Dim>& sizes = site.rule.statement.sizes;
  return sizes.empty() ? equal : matching_.sizes().value(sizes[part], site.where());
}

Tensor Translator::gather(const Site& site, const std::vector<const Named*>& found) const {
  std::vector<std::optional<Tensor>> stored(found.size());
  std::optional<Tensor> first;
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == nullptr) continue;
    stored[i] = from_ == hub_side ? found[i]->second
                                  : moved(found[i]->second, site, site.member.pieces[from_][i], true);
    if (!first) first = stored[i];
  }
  const Tensor& model = first.value();
  if (found.size() == 1) return model;

  const size_t axis = site.rule.statement.axis;
  std::vector<Tensor> parts;
  for (size_t i = 0; i < found.size(); ++i) {
    const int64_t length = part_length(site, i, model.size(axis));
    Shape shape = model.shape();
    shape[axis] = length;
    std::optional<Tensor> part = stored[i];
    if (!part && from_ == hub_side) part = find_zeros_set_aside(key_of_zeros(site, i));
    parts.push_back(part ? *part : sdk::fill(model.dtype(), shape, 0, site.rule.statement.reason));
    if (parts.back().shape() != shape) {
      refuse(quote(parts.back().name()), " has shape ", parts.back().shape(), ", but ", shape,
             " was expected beside ", quote(model.name()));
    }
  }
  return concat(parts, axis);
}

std::vector<Tensor> Translator::cut(const Site& site, const Tensor& whole) const {
  const size_t count = site.member.pieces[to_].size();
  const size_t axis = site.rule.statement.axis;
  if (count == 1) return {whole};
  if (site.rule.statement.sizes.empty()) return split(whole, count, axis);
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (size_t i = 0; i < count; ++i) {
    const int64_t stop = capped_sum(start, part_length(site, i, 0));
    parts.push_back(slice(whole, axis, start, stop));
    start = stop;
  }
  if (start != whole.size(axis)) {
    refuse(quote(whole.name()), " has shape ", whole.shape(), ", but its parts come to ", start);
  }
  return parts;
}

void Translator::leave_out_zeros(const Site& site, size_t index, const Tensor& part) const {
  if (set_aside_ != nullptr && to_ == hub_side) {
    set_aside_->zeros.emplace(key_of_zeros(site, index), part);
  } else if (!input_.is_zero(part)) {
    const std::string& reason = site.rule.statement.reason;
    refuse("part ", index + 1, " of ", site.member.pieces[to_].size(), " of ", quote(part.name()),
           " must be all zeros, and is not", reason.empty() ? "" : ": ", reason);
  }
}

void Translator::add_to_stack(const Site& site, const std::string& name, const Tensor& tensor) {
  Stack& stack = stacks_[name];
  stack.height = matching_.count(site.rule, site.place, site.rule.stacking.value().index);
  stack.slices.push_back(tensor);
}

void Translator::translate(const Site& site, const std::vector<const Named*>& found, Tensors& out) {
  const std::vector<Piece>& pieces = site.member.pieces[to_];
  if (pieces.empty()) {
    out.drop(found.front()->second, site.rule.statement.reason);
    if (set_aside_ != nullptr && to_ == hub_side && !site.rule.statement.never_written) {
      set_aside_->extras.insert(*found.front());
    }
    return;
  }
  const std::vector<Tensor> parts = cut(site, gather(site, found));
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::optional<Pattern>& name = pieces[i].name;
    if (!name) {
      leave_out_zeros(site, i, parts[i]);
      continue;
    }
    const Tensor part = to_ == hub_side ? parts[i] : moved(parts[i], site, pieces[i], false);
    if (site.rule.is_stacked_on(to_)) {
      add_to_stack(site, name_of(site, *name), part);
    } else {
      add(out, name_of(site, *name), part);
    }
  }
}

}  // namespace weightport::sdk::detail
