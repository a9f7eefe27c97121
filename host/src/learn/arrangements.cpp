#include "learn/arrangements.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "base/text.hpp"
#include "learn/fingerprints.hpp"
#include "learn/moves.hpp"
#include "learn/names.hpp"

namespace weightport::learning {
namespace {

using Reshape = Arrangement::Reshape;
using Kind = Reordering::Kind;

constexpr std::size_t most_permuted_axes = 6;

// Some elements of one of the port's tensors, to try arrangements on.
struct Probe {
  Shape from;
  Shape to;
  std::function<std::uint64_t(std::int64_t)> source_at;
  std::vector<std::pair<std::int64_t, std::uint64_t>> samples;
};

std::vector<std::pair<std::int64_t, std::uint64_t>> samples_of(const Item& item) {
  constexpr std::int64_t few = 48;
  constexpr std::int64_t many = 4096;
  std::vector<std::pair<std::int64_t, std::uint64_t>> samples;
  if (item.is_uniform) return samples;
  const std::int64_t count = item.print.count;
  Elements elements(item);
  std::set<std::uint64_t> distinct;
  std::uint64_t state = 0;
  for (std::int64_t i = 0; i < std::min(count, many); ++i) {
    // A mask or a table of indices agrees with a wrong arrangement in most places.
    if (i == few && count > 4 * few && std::ssize(distinct) > few / 2) break;
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    const auto scattered = static_cast<std::int64_t>((state >> 16U) % static_cast<std::uint64_t>(count));
    // Both are primes, so this visits every element of a small tensor.
    const std::int64_t index = count <= many ? (i + 1) * 4099 * 4111 % count : scattered;
    samples.emplace_back(index, elements.at(index));
    if (i < few) distinct.insert(samples.back().second);
  }
  return samples;
}

bool divides(const Reordering& reordering, const Shape& shape) {
  if (reordering.kind == Kind::none) return true;
  const std::int64_t run = reordering.kind == Kind::halves ? 2 : reordering.rows * reordering.columns;
  return reordering.axis < shape.size() && shape[reordering.axis] % run == 0;
}

// Where the element that ends up at `place` was before, along an axis of that size.
std::int64_t place_before(const Reordering& reordering, std::int64_t place, std::int64_t size) {
  if (reordering.kind == Kind::halves) return (place + (size / 2)) % size;
  const std::int64_t inner = place % (reordering.rows * reordering.columns);
  return place - inner + (inner % reordering.rows * reordering.columns) + (inner / reordering.rows);
}

bool fits(const Arrangement& arrangement, const Probe& probe) {
  const Reordering& reordering = arrangement.reordering;
  const Shape& moved = arrangement.reshape == Reshape::before ? probe.to : probe.from;
  if (arrangement.axes.size() != moved.size() || !divides(reordering, probe.from)) return false;
  const Shape view = permuted_view(arrangement, probe.from, probe.to);
  const Shape sizes = permuted(view, arrangement.axes);
  if (arrangement.reshape == Reshape::never && sizes != probe.to) return false;
  const Shape strides = permuted(row_major_strides(view), arrangement.axes);
  const Shape own_strides = row_major_strides(probe.from);
  return std::ranges::all_of(probe.samples, [&](const auto& sample) {
    std::int64_t rest = sample.first;
    std::int64_t index = 0;
    for (std::size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis])
      index += rest % sizes[axis] * strides[axis];
    if (reordering.kind != Kind::none) {
      const std::int64_t stride = own_strides[reordering.axis];
      const std::int64_t size = probe.from[reordering.axis];
      const std::int64_t place = index / stride % size;
      index += (place_before(reordering, place, size) - place) * stride;
    }
    return probe.source_at(index) == sample.second;
  });
}

// The identity comes first. Beside a reshape, axes of size 1 have no need to move.
std::vector<Shape> permutations_of(const Shape& shape, Reshape reshape) {
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  Shape places = axes;
  if (reshape != Reshape::never)
    std::erase_if(places, [&](std::int64_t axis) { return shape[static_cast<std::size_t>(axis)] == 1; });
  if (places.size() > most_permuted_axes) return {axes};
  std::vector<Shape> all;
  Shape order = places;
  do {
    for (std::size_t i = 0; i < places.size(); ++i) axes[static_cast<std::size_t>(places[i])] = order[i];
    all.push_back(axes);
  } while (std::next_permutation(order.begin(), order.end()));
  return all;
}

std::vector<Reordering> reorderings_of(const Shape& shape) {
  constexpr std::int64_t largest_head = 4096;
  std::vector<Reordering> all;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] % 2 != 0) continue;
    all.push_back({Kind::halves, axis});
    for (std::int64_t head = 4; head <= std::min(shape[axis], largest_head); head += 2) {
      if (shape[axis] % head != 0) continue;
      all.push_back({Kind::grid, axis, head / 2, 2});
      all.push_back({Kind::grid, axis, 2, head / 2});
    }
  }
  return all;
}

// All that fit, of the simplest kind that does.
std::vector<Arrangement> arrangements_of(const std::vector<Probe>& probes) {
  const Probe& first = probes.front();
  const auto those_with = [&](const Reordering& reordering, Reshape reshape) {
    std::vector<Arrangement> found;
    for (Shape& axes : permutations_of(reshape == Reshape::before ? first.to : first.from, reshape)) {
      Arrangement candidate{reordering, std::move(axes), reshape};
      if (std::ranges::all_of(probes, [&](const Probe& probe) { return fits(candidate, probe); }))
        found.push_back(std::move(candidate));
    }
    return found;
  };
  const auto simplest = [&](const std::vector<Reordering>& reorderings) {
    for (const Reshape reshape : {Reshape::never, Reshape::after, Reshape::before}) {
      for (const Reordering& reordering : reorderings) {
        if (auto found = those_with(reordering, reshape); !found.empty()) return found;
      }
    }
    return std::vector<Arrangement>();
  };
  if (element_count(first.from) == 0) return those_with({}, Reshape::never);
  std::vector<Arrangement> plain = simplest({Reordering()});
  return plain.empty() ? simplest(reorderings_of(first.from)) : plain;
}

// Gives the link its shape and its lengths, if the parts can lie along its axis.
bool lay_out_parts(Link& link) {
  link.shape = link.items[hub].front()->stored.shape;
  if (link.items[hub].size() + link.items[port].size() == 2) return true;
  std::int64_t& length = link.shape[link.axis];
  if (link.items[hub].front()->print.count == 0) return false;
  const std::int64_t slice = link.items[hub].front()->print.count / length;
  for (const Item* part : link.items[link.is_split() ? port : hub]) {
    if (part->print.count == 0 || part->print.count % slice != 0) return false;
    length = link.lengths.emplace_back(part->print.count / slice);
    if (!link.is_split() && part->stored.shape != link.shape) return false;
  }
  length = std::reduce(link.lengths.begin(), link.lengths.end());
  return true;
}

std::vector<Probe> probes_of(const Link& link, std::deque<Elements>& sources) {
  const std::int64_t stride = link.lengths.empty() ? 1 : row_major_strides(link.shape)[link.axis];
  std::vector<Probe> probes;
  std::int64_t start = 0;
  for (std::size_t part = 0; part < link.items[port].size(); ++part) {
    const auto source_at = [&link, &sources, stride, start, part](std::int64_t index) {
      if (link.lengths.empty()) return sources.front().at(index);
      const std::int64_t whole = link.shape[link.axis] * stride;
      if (link.is_split()) {
        const std::int64_t run = link.lengths[part] * stride;
        return sources.front().at((index / run * whole) + (start * stride) + (index % run));
      }
      std::int64_t inner = index % whole;
      std::size_t owner = 0;
      for (; inner >= link.lengths[owner] * stride; ++owner) inner -= link.lengths[owner] * stride;
      return sources[owner].at((index / whole * link.lengths[owner] * stride) + inner);
    };
    const Item& target = *link.items[port][part];
    probes.push_back({link.moved_shape(part), target.stored.shape, source_at, samples_of(target)});
    if (link.is_split()) start += link.lengths[part];
  }
  return probes;
}

bool holds_one_value(const Link& link) { return std::ranges::all_of(link.items[port], &Item::is_uniform); }

// Arrangements that differ only in axes of size 1 give the same tensor.
bool differ_in_effect(const Link& link) {
  std::set<Shape> orders;
  for (const Arrangement& each : link.arrangements) {
    const Shape view = permuted_view(each, link.moved_shape(0), link.items[port].front()->stored.shape);
    Shape order = each.axes;
    std::erase_if(order, [&](std::int64_t axis) { return view[static_cast<std::size_t>(axis)] == 1; });
    orders.insert(std::move(order));
  }
  return orders.size() > 1;
}

// The tensors that a link may follow, the nearest first: its own in other blocks, and those of its kind.
std::array<std::string, 3> kinships_of(const Link& link) {
  const std::string& ours = link.items[hub].front()->name;
  const std::string& theirs = link.items[port].front()->name;
  return {text_of("{}\n{}", without_digits(ours), without_digits(theirs)),
          text_of("{}\n{}\n{}", leaf_of(ours), leaf_of(theirs), link.shape.size()),
          text_of("{}", link.shape.size())};
}

// A bias of zeros cannot show that its rows change places with its weight's.
void follow_reordering(Link& vector, const Link& matrix) {
  const Reordering& reordering = matrix.arrangements.front().reordering;
  const Shape shape = matrix.moved_shape(0);
  const std::int64_t length = vector.moved_shape(0).front();
  const std::size_t outputs = leaf_of(matrix.items[hub].front()->name) == "kernel" ? shape.size() - 1 : 0;
  if (shape[reordering.axis] != length || (shape[outputs] == length && reordering.axis != outputs)) return;
  for (Arrangement& each : vector.arrangements) {
    each.reordering = reordering;
    each.reordering.axis = 0;
  }
}

}  // namespace

Shape permuted_view(const Arrangement& arrangement, const Shape& from, const Shape& to) {
  if (arrangement.reshape != Reshape::before) return from;
  Shape view(to.size());
  for (std::size_t i = 0; i < to.size(); ++i) view[static_cast<std::size_t>(arrangement.axes[i])] = to[i];
  return view;
}

std::optional<Link> find_link(const BySide<Items>& items) {
  std::deque<Elements> sources;
  for (const Item* item : items[hub]) sources.emplace_back(*item);
  const bool is_rename = items[hub].size() + items[port].size() == 2;
  std::optional<Link> best;
  for (std::size_t axis = 0; axis < (is_rename ? 1 : items[hub].front()->stored.shape.size()); ++axis) {
    Link link{.items = items, .axis = axis};
    if (!lay_out_parts(link)) continue;
    link.arrangements = arrangements_of(probes_of(link, sources));
    // A rule has one list of moves for all its parts.
    for (std::size_t part = 1; part < items[port].size(); ++part) {
      std::erase_if(link.arrangements, [&](const Arrangement& each) {
        return moves_of(link, each, part) != moves_of(link, each, 0);
      });
    }
    if (link.arrangements.empty()) continue;
    const auto cost = [](const Link& each) {
      return std::pair(each.arrangements.front().reordering.kind, each.arrangements.front().reshape);
    };
    if (!best || cost(link) < cost(*best)) best = std::move(link);
    if (cost(*best) == std::pair(Kind::none, Reshape::never)) break;
  }
  return best;
}

void choose_arrangements(Pair& pair) {
  std::map<std::pair<std::string, Shape>, std::size_t> votes;
  std::map<std::string_view, const Link*> reordered;
  for (const Link& link : pair.links) {
    const Arrangement& first = link.arrangements.front();
    if (first.reordering.kind != Kind::none) reordered[module_of(link.items[hub].front()->name)] = &link;
    if (link.arrangements.size() > 1) continue;
    for (const std::string& kinship : kinships_of(link)) ++votes[{kinship, first.axes}];
  }
  for (Link& link : pair.links) {
    const std::string& name = link.items[hub].front()->name;
    const auto matrix = reordered.find(module_of(name));
    if (matrix != reordered.end() && link.shape.size() == 1 && holds_one_value(link))
      follow_reordering(link, *matrix->second);
    if (link.arrangements.size() == 1) continue;
    const auto kinships = kinships_of(link);
    const auto support = [&](const Arrangement& each) {
      std::array<std::size_t, 3> counts{};
      for (std::size_t i = 0; i < counts.size(); ++i) {
        const auto found = votes.find({kinships[i], each.axes});
        counts[i] = found == votes.end() ? 0 : found->second;
      }
      return counts;
    };
    std::iter_swap(link.arrangements.begin(), std::ranges::max_element(link.arrangements, {}, support));
    if (!differ_in_effect(link)) continue;
    pair.doubts.push_back(
        {name, support(link.arrangements.front()).back() > 0
                   ? "its values fit several orders of its axes, so it moves as its like do"
                   : "its values fit several orders of its axes, and the simplest is taken"});
  }
}

}  // namespace weightport::learning
