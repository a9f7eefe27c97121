#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/input.hpp>

#include "tables/matching.hpp"

namespace weightport::sdk::detail {

// What the hub has no place for, kept while a layout is converted to itself.
struct SetAside {
  std::map<std::string, Tensor> extras;
  std::map<std::string, Tensor> zeros;
};

// Takes the tensors of a matching to the other side of its table.
class Translator {
 public:
  // `set_aside` is null unless source and target are the same layout. `slices` counts the tensors that
  // have been cut from the input's stacks.
  Translator(const Matching& matching, const Input& input, SetAside* set_aside, size_t slices);

  Tensors translate(const Tensors& tensors);

  // The hub's tensors, in the form in which the hub is written.
  Tensors normalise_hub(const Tensors& tensors);

 private:
  // A table may come from a stranger's recipe, so what it makes must stay in proportion to the input.
  static constexpr size_t spare_terms = 200'000;
  static constexpr size_t terms_for_each_input = 32;

  void add(Tensors& out, const std::string& name, const Tensor& tensor);

  // Adds the constants for what `out`, the tensors of one side, still lacks.
  void add_fills(Side side, const Tensors& hub, Tensors& out);

  struct Site {
    const CheckedRule& rule;
    const Member& member;
    const Place& place;

    Where where() const { return {&rule.indices, &place}; }
  };

  std::string name_of(const Site& site, const Pattern& pattern) const;

  // A part of zeros has no name, so it is set aside under that of the whole.
  std::string key_of_zeros(const Site& site, size_t part) const;
  std::optional<Tensor> find_zeros_set_aside(const std::string& key) const;
  void add_fill(const Site& site, Side side, const Tensors& hub, Tensors& out);
  Tensor moved(Tensor tensor, const Site& site, const Piece& piece, bool backwards) const;
  static Shape inverse_of(const Shape& axes);

  // The length of one part of a split or join, where `equal` is the length if the rule gives none.
  int64_t part_length(const Site& site, size_t part, int64_t equal) const;

  // The whole tensor, with the hub's axes.
  Tensor gather(const Site& site, const std::vector<const Named*>& found) const;
  std::vector<Tensor> cut(const Site& site, const Tensor& whole) const;
  void leave_out_zeros(const Site& site, size_t index, const Tensor& part) const;
  void add_to_stack(const Site& site, const std::string& name, const Tensor& tensor);
  void translate(const Site& site, const std::vector<const Named*>& found, Tensors& out);

  const Matching& matching_;
  const Input& input_;
  SetAside* set_aside_;
  Side from_;
  Side to_;
  size_t terms_left_;

  struct Stack {
    int64_t height = 0;
    std::vector<Tensor> slices;
  };
  std::map<std::string, Stack> stacks_;  // those of the rule at hand
};

}  // namespace weightport::sdk::detail
