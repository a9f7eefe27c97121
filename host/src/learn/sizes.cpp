#include "learn/sizes.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.hpp"
#include "learn/names.hpp"

namespace weightport::learning {
namespace {

constexpr std::size_t longest_size = 64;  // that a recipe may spell
constexpr std::size_t most_scanned_rules = 64;

using Rules = std::vector<Rule*>;

// One size in each block that has the rule.
using Series = std::map<Shape, std::int64_t>;

Series series_of_axis(const Rule& rule, std::size_t axis) {
  Series series;
  for (const auto& [place, link] : rule.links) series[place] = link->shape[axis];
  return series;
}

Series series_of_part(const Rule& rule, std::size_t part) {
  Series series;
  for (const auto& [place, link] : rule.links) series[place] = link->lengths[part];
  return series;
}

bool is_cut(const Rule& rule) { return !rule.first().lengths.empty(); }
bool is_cut_along(const Rule& rule, std::size_t axis) { return is_cut(rule) && rule.first().axis == axis; }

Size sum_of(const std::vector<Size>& sizes) {
  Size sum;
  for (const Size& size : sizes) {
    if (size.empty()) return {};
    const Term& term = size.front();
    const auto like = std::ranges::find(sum, term.symbol, &Term::symbol);
    if (like == sum.end()) {
      sum.push_back(term);
      continue;
    }
    const std::int64_t factor = (like->factor * term.divisor) + (term.factor * like->divisor);
    *like = times({{term.symbol}}, factor, like->divisor * term.divisor).front();
  }
  return sum;
}

bool is_usual_leaf(std::string_view word) {
  constexpr std::array<std::string_view, 5> usual{"weight", "bias", "kernel", "scale", "gamma"};
  return std::ranges::count(usual, word) > 0;
}

// A block's matrix seldom has an axis of size 1 before its others, unless that counts heads.
void doubt_unit_axes(const std::vector<Rule>& rules, std::vector<Doubt>& doubts) {
  for (const Rule& rule : rules) {
    if (rule.indices.empty() || !rule.moves.reshapes() || !rule.moves.assumption.empty()) continue;
    const Shape ours = rule.first().moved_shape(0);
    if (is_cut(rule) && ours[rule.first().axis] == 1) continue;
    const Shape& theirs = rule.first().items[port].front()->stored.shape;
    const auto [matrix, other] = ours.size() == 2 ? std::tie(ours, theirs) : std::tie(theirs, ours);
    if (matrix.size() == 2 && other.size() == 3 && other.back() > 1 && std::ranges::count(other, 1) > 0)
      doubts.push_back(
          {rule.name(), "an axis of size 1, which may count heads, is taken to be 1 in every model"});
  }
}

struct Axis {
  Rule* rule = nullptr;
  std::size_t number = 0;

  Size& size() const { return rule->shape[number]; }
};

struct Witnesses {
  std::vector<Axis> axes;
  std::size_t distance = 0;  // in modules
};

class Sizer {
 public:
  Sizer(std::vector<Rule>& rules, std::vector<Doubt>& doubts) : doubts_(doubts) {
    for (Rule& rule : rules) {
      by_name_[rule.name()] = &rule;
      modules_[module_of(rule.name())].push_back(&rule);
      for (const std::int64_t size : rule.moves.pinned)
        rule.shape.push_back(size == 0 ? Size() : Size{{.factor = size}});
      const auto is_like_first = [&](const auto& entry) { return entry.second->shape == rule.first().shape; };
      if (!rule.indices.empty() && (rule.indices.size() > 1 || !rule.is_everywhere || rule.links.size() < 2 ||
                                    !std::ranges::all_of(rule.links, is_like_first))) {
        irregular_.insert(rule.indices.front());
      }
    }
    for (const auto& [module, members] : modules_) {
      const Rule* main = main_of(module, members);
      for (const Rule* rule : members) {
        if (main != nullptr && rule->shape.size() == 1 &&
            series_of_axis(*rule, 0) != series_of_axis(*main, 0))
          vectors_lie_along_rows_ = vectors_lie_along_rows_ && main->shape.size() == 1;
      }
    }
    // A bias takes its parts from its weight.
    for (const bool vectors : {false, true}) {
      for (Rule& rule : rules) {
        if (is_cut(rule) && (rule.shape.size() == 1) == vectors) size_parts(rule);
      }
    }
    for (Rule& rule : rules) name_axes(rule);
  }

 private:
  // Whether its sizes are the same in every block, as in a transformer and unlike in a convolutional net.
  bool is_regular(const Rule& rule) const {
    return rule.indices.empty() || !irregular_.contains(rule.indices.front());
  }

  // The tensor whose rows a layer's vectors may go with: its only matrix, or else its first vector.
  static Rule* main_of(std::string_view module, const Rules& members) {
    constexpr std::size_t largest_layer = 5;
    if (module.empty() || members.size() > largest_layer) return nullptr;
    const auto is_matrix = [](const Rule* rule) { return rule->shape.size() > 1; };
    const auto is_bias = [](const Rule* rule) { return leaf_of(rule->name()).ends_with("bias"); };
    // Anything else is a module with parameters of its own, which need have nothing in common.
    if (std::ranges::count_if(members, is_matrix) > 1 || std::ranges::count_if(members, is_bias) != 1)
      return nullptr;
    Rule* main = *std::ranges::max_element(members, {}, [](const Rule* rule) { return rule->shape.size(); });
    return main->shape.empty() ? nullptr : main;
  }

  Size new_symbol(const Rule& rule, std::string_view name, std::string_view role) {
    constexpr std::size_t longest = 30;
    std::string symbol(role);
    for (std::string_view path = name; !path.empty(); path = parent_of(path)) {
      const std::string_view component = path.substr(parent_of(path).size());
      std::string word;
      for (const std::string& part : words_of(component.substr(0, component.find('{'))))
        word += word.empty() || is_digit(part.front()) ? part : "_" + part;
      if (word.empty() || (path == name && !module_of(name).empty() && is_usual_leaf(word))) continue;
      if (symbol != role && word.size() + symbol.size() >= longest) break;
      symbol = text_of("{}_{}", word.substr(0, longest - symbol.size()), symbol);
      if (!is_digit(symbol.front()) && !symbols_.contains(symbol)) break;
    }
    if (is_digit(symbol.front())) symbol.insert(0, 1, 'n');
    if (const std::size_t uses = ++symbols_[symbol]; uses > 1) symbol += text_of("_{}", uses);
    for (const std::string& index : is_regular(rule) ? std::vector<std::string>() : rule.indices)
      symbol += text_of("_{{{}}}", index);
    return {{symbol}};
  }

  Size& named(const Axis& axis) {
    if (!axis.size().empty()) return axis.size();
    const Rule& rule = *axis.rule;
    const std::string role = rule.shape.size() == 1  ? "size"
                             : rule.shape.size() > 2 ? text_of("axis{}", axis.number)
                             : axis.number == 0      ? "rows"
                                                     : "columns";
    return axis.size() = new_symbol(rule, rule.name(), role);
  }

  // The axes with these sizes, among the nearest rules that have any.
  Witnesses witnesses_of(const Rule& rule, const Series& series) const {
    const bool is_constant = std::ranges::all_of(
        series, [&](const auto& entry) { return entry.second == series.begin()->second; });
    const auto tells = [&](const Rule& other, std::size_t axis) {
      if (is_cut_along(other, axis) || other.moves.pinned[axis] != 0) return false;
      if (other.indices == rule.indices) return series_of_axis(other, axis) == series;
      return other.indices.empty() && is_constant && other.first().shape[axis] == series.begin()->second;
    };
    Witnesses found;
    for (std::string_view scope = parent_of(module_of(rule.name()));; scope = parent_of(scope)) {
      auto each = by_name_.lower_bound(scope);
      for (std::size_t i = 0;
           i < most_scanned_rules && each != by_name_.end() && each->first.starts_with(scope); ++i, ++each) {
        for (std::size_t axis = 0; axis < each->second->shape.size(); ++axis) {
          if (tells(*each->second, axis)) found.axes.push_back({each->second, axis});
        }
      }
      if (!found.axes.empty()) return found;
      if (scope.empty()) return {.distance = SIZE_MAX};
      ++found.distance;
    }
  }

  // Any of them may be the one that counts, so a model in which they differ must be refused.
  Size one_symbol_for(const std::vector<Axis>& witnesses) {
    const auto known = std::ranges::find_if(witnesses, [](const Axis& axis) { return !axis.size().empty(); });
    Size size = named(known == witnesses.end() ? witnesses.front() : *known);
    for (const Axis& axis : witnesses) {
      if (axis.size().empty()) axis.size() = size;
    }
    return size;
  }

  // Such as 2*D or D/4, of another of the tensor's own axes.
  Size as_multiple(Rule& rule, const Series& series) {
    constexpr std::int64_t largest_factor = 16;
    for (std::size_t axis = 0; axis < rule.shape.size(); ++axis) {
      if (is_cut_along(rule, axis)) continue;
      const Series other = series_of_axis(rule, axis);
      const Term ratio = times({Term()}, series.begin()->second, other.begin()->second).front();
      const auto holds = [&](const auto& entry) {
        return entry.second * ratio.divisor == other.at(entry.first) * ratio.factor;
      };
      if (std::max(ratio.factor, ratio.divisor) <= largest_factor && std::ranges::all_of(series, holds))
        return times(named({&rule, axis}), ratio.factor, ratio.divisor);
    }
    return {};
  }

  // Square query, key and value may be unequal in another model, where the projection after them shows it.
  Size equal_part(Rule& rule) {
    const Link& link = rule.first();
    if (link.lengths.size() == 3 && link.shape.size() == 2 && link.shape[1 - link.axis] == link.lengths[0]) {
      std::vector<Axis> squares = witnesses_of(rule, series_of_part(rule, 0)).axes;
      std::erase_if(squares, [&](const Axis& axis) {
        return axis.number == link.axis || axis.rule->first().shape != Shape(2, link.lengths[0]);
      });
      if (squares.size() == 1) return named(squares.front());
    }
    doubts_.push_back({rule.name(), "its parts are taken to be equal in every model"});
    if (!is_regular(rule) && !rule.moves.reshapes()) return {};
    return new_symbol(rule, rule.name(), "part");
  }

  // From the whole, the sizes of all parts but one must be told by other axes.
  std::vector<Size> unequal_parts(Rule& rule) {
    std::map<Series, std::vector<std::size_t>> parts_by_size;
    for (std::size_t part = 0; part < rule.first().lengths.size(); ++part)
      parts_by_size[series_of_part(rule, part)].push_back(part);
    std::vector<std::pair<const Series*, Witnesses>> kinds;
    kinds.reserve(parts_by_size.size());
    for (const auto& [series, parts] : parts_by_size) kinds.emplace_back(&series, witnesses_of(rule, series));
    // The rest is the size with the weakest witnesses. With none clearly weakest, the sum checks them all.
    std::ranges::stable_sort(kinds, std::greater(), [](const auto& kind) {
      return std::pair(kind.second.distance, -std::ssize(kind.second.axes));
    });
    const Witnesses& weakest = kinds[0].second;
    const Witnesses& next = kinds[1].second;
    const bool rest_is_told =
        weakest.distance > next.distance ||
        (weakest.axes.size() < next.axes.size() && std::ranges::count(next.axes, &rule, &Axis::rule) > 0);
    std::vector<Size> sizes(rule.first().lengths.size());
    for (const auto& [series, witnesses] : kinds) {
      const std::vector<std::size_t>& parts = parts_by_size.at(*series);
      const std::vector<std::string>& names = rule.names[rule.first().is_split() ? port : hub];
      const Size size = rest_is_told && series == kinds.front().first
                            ? new_symbol(rule, names[parts[0]], "part")
                        : witnesses.axes.empty() ? as_multiple(rule, *series)
                                                 : one_symbol_for(witnesses.axes);
      for (const std::size_t part : parts) sizes[part] = size;
    }
    return sizes;
  }

  const Rule* cut_alike(const Rule& rule) const {
    const Rules& members = modules_.at(module_of(rule.name()));
    if (rule.shape.size() > 1 || members.size() > most_scanned_rules) return nullptr;
    const auto found = std::ranges::find_if(members, [&](const Rule* other) {
      const auto lengths = [](const auto& entry) { return std::tie(entry.first, entry.second->lengths); };
      return !other->parts.empty() && std::ranges::equal(other->links, rule.links, {}, lengths, lengths);
    });
    return found == members.end() ? nullptr : *found;
  }

  void size_parts(Rule& rule) {
    const Link& link = rule.first();
    const bool are_equal = has_equal_parts(rule);
    const Rule* model = cut_alike(rule);
    // The parts of a split share their moves, which can then name no part's size.
    const bool is_fixed =
        rule.moves.pinned[link.axis] != 0 || (!are_equal && link.is_split() && rule.moves.reshapes());
    if (!is_fixed) {
      rule.parts = model != nullptr && !(model->parts.front().empty() && rule.moves.reshapes()) ? model->parts
                   : are_equal ? std::vector(link.lengths.size(), equal_part(rule))
                               : unequal_parts(rule);
    }
    const Size whole = sum_of(rule.parts);
    if (is_fixed || (!are_equal && whole.empty()) || sum_text(whole).size() > longest_size) {
      rule.parts.clear();
      for (const std::int64_t length : link.lengths) rule.parts.push_back({{.factor = length}});
      doubts_.push_back(
          {rule.name(), "no other tensor tells the sizes of its parts, so only these are taken"});
    } else if (!are_equal && model == nullptr) {
      std::string sizes;
      for (const Size& part : rule.parts) sizes += (sizes.empty() ? "" : ", ") + sum_text(part);
      doubts_.push_back({rule.name(), text_of("its parts are taken to be {} in every model", sizes)});
    }
    rule.shape[link.axis] = sum_of(rule.parts);
  }

  void name_axes(Rule& rule) {
    Rule* main = main_of(module_of(rule.name()), modules_.at(module_of(rule.name())));
    const bool follows_main = main != nullptr && rule.shape.size() == 1 && !is_cut(rule) &&
                              !is_cut_along(*main, 0) &&
                              (vectors_lie_along_rows_ || main->shape.size() == 1) &&
                              series_of_axis(rule, 0) == series_of_axis(*main, 0);
    std::size_t shown = 0;
    for (std::size_t axis = 0; axis < rule.shape.size(); ++axis) {
      const std::int64_t size = rule.first().shape[axis];
      // Two names are enough to read a shape by: the rest are a kernel's.
      const bool is_telling = is_regular(rule) && size > 1 && ++shown <= 2;
      if (!rule.shape[axis].empty() || is_cut_along(rule, axis) || (!is_telling && !rule.moves.reshapes()))
        continue;
      rule.shape[axis] = named(follows_main ? Axis{main, 0} : Axis{&rule, axis});
    }
  }

  std::vector<Doubt>& doubts_;
  std::map<std::string_view, Rule*> by_name_;
  std::map<std::string_view, Rules> modules_;
  std::set<std::string> irregular_;  // outermost indices
  bool vectors_lie_along_rows_ = true;
  std::map<std::string, std::size_t> symbols_;  // how often each name was wanted
};

}  // namespace

Size times(Size size, std::int64_t factor, std::int64_t divisor) {
  for (Term& term : size) {
    const std::int64_t common = std::gcd(term.factor * factor, term.divisor * divisor);
    term = {term.symbol, term.factor * factor / common, term.divisor * divisor / common};
  }
  return size;
}

bool has_equal_parts(const Rule& rule) {
  return std::ranges::all_of(rule.links, [](const auto& entry) {
    const Shape& lengths = entry.second->lengths;
    return std::ranges::adjacent_find(lengths, std::not_equal_to()) == lengths.end();
  });
}

Size size_of_share(const Share& share, const Rule& rule) {
  if (!share.axis) return {{.factor = share.factor}};
  const bool is_part = rule.first().is_split() && is_cut_along(rule, *share.axis);
  if (is_part && !has_equal_parts(rule)) return {};
  return times(is_part ? rule.parts.front() : rule.shape[*share.axis], share.factor, share.divisor);
}

std::string sum_text(const Size& size, const SymbolNames& name_of) {
  std::string text;
  for (const auto& [symbol, factor, divisor] : size) {
    if (!text.empty()) text += '+';
    if (symbol.empty() || factor != 1) text += text_of("{}{}", factor, symbol.empty() ? "" : "*");
    if (!symbol.empty()) text += name_of(symbol);
    if (divisor != 1) text += text_of("/{}", divisor);
  }
  return text;
}

void generalise_sizes(std::vector<Rule>& rules, std::vector<Doubt>& doubts) {
  doubt_unit_axes(rules, doubts);
  const Sizer sizer(rules, doubts);
}

}  // namespace weightport::learning
