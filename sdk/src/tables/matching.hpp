#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>
#include <weightport/sdk/tensors.hpp>

#include "tables/checked_rule.hpp"
#include "tables/sizes.hpp"

namespace weightport::sdk::detail {

using Named = std::pair<const std::string, Tensor>;

// The tensors that one rule matched at one place, by member and piece. Null where there is none.
using Instance = std::vector<std::vector<const Named*>>;

// The input fits a table both with a variant and without it.
class UnknownVariant : public std::logic_error {
 public:
  explicit UnknownVariant(const std::string& name)
      : std::logic_error("the names cannot tell whether the variant " + quote(name) + " is on"),
        variant(std::make_shared<const std::string>(name)) {}

  std::shared_ptr<const std::string> variant;  // so that a copy cannot throw
};

// Tensors laid against one side of a table. It exists only if none is stray, missing or misshapen.
class Matching {
 public:
  // `earlier` are the sizes that the source layout told, for those that this side cannot.
  Matching(const Table& table, Side side, const Tensors& tensors, const Given& given,
           const Sizes& earlier = Sizes());
  Matching(const Matching&) = delete;
  Matching& operator=(const Matching&) = delete;

  const Table& table() const { return table_; }
  Side side() const { return side_; }
  const Variants& variants() const { return variants_; }
  const Sizes& sizes() const { return sizes_; }
  const std::map<Place, Instance>& instances(size_t rule) const { return instances_[rule]; }

  // Frees the instances of all rules but those that are never written.
  void forget_written_instances();

  // By the index's name, after those around it with their values: "n", "s=2,b".
  std::map<std::string, int64_t> counts() const;

  // How many values the rule's index number `depth` takes at this place.
  int64_t count(const CheckedRule& rule, const Place& place, size_t depth) const;

  // How many tensors were cut from stacks.
  size_t slices() const { return slices_.size(); }

  bool is_active(const CheckedRule& rule) const;
  std::string name_at(const Pattern& pattern, const CheckedRule& rule, const Place& place) const;

  // Visits the places that the numbering implies for a rule, until `visit` gives false.
  bool each_place(const CheckedRule& rule, const std::function<bool(const Place&)>& visit,
                  Place place = {}) const;

 private:
  struct Hit {
    size_t tensor, rule, member, piece;
    Place place;
  };

  struct Counter {
    int64_t count = 0;
    const Named* last = nullptr;
    std::set<int64_t> seen;
  };

  static std::string counter_key(const CheckedRule& rule, const Place& place, size_t depth);
  size_t first_from(const std::string& name) const;
  void find_hits_of(size_t rule, size_t member, size_t piece, std::vector<Hit>& hits) const;

  // In the order of precedence: whole names before subtrees, and then as the rules were given.
  std::vector<Hit> find_hits() const;
  bool has_its_rank(const Hit& hit) const;
  std::vector<bool> accounted_for(const std::vector<Hit>& hits, const std::string& variant, bool on,
                                  bool by_rank) const;

  // Whether the input has names for the variant's rules, and for each one that is required.
  bool could_be_on(const std::vector<Hit>& hits, const std::string& variant) const;
  void choose_variants(const std::vector<Hit>& hits);

  // Gives each tensor to its first active rule, and returns the names of those that have none.
  std::vector<std::string> claim(const std::vector<Hit>& hits);

  // Settles the variants and claims the tensors. Returns the names of the strays.
  std::vector<std::string> place_tensors();

  // False if another tensor has that place.
  bool assign(const Hit& hit, const Place& place, const Named* named);
  bool assign_slices(const Hit& hit);
  void check_stack_heights(const std::vector<Hit>& hits) const;
  void fit_stack_counts();

  // A name that the input has is missing for `rule` only because an earlier rule took it.
  void check_not_taken(const CheckedRule& rule, const std::string& name) const;

  // A plugin may have tidied the names first, say by taking a prefix off. The nearest tensor then shows how
  // the input would spell this one.
  std::string as_the_input_spells(const std::string& name) const;

  // Says so where a tensor is missing because its whole block is.
  std::string gap_at(const CheckedRule& rule, const Place& place) const;

  struct Missing {
    std::vector<std::string> names;
    std::string gap;

    bool is_full() const { return names.size() > most_names_in_a_message; }
  };

  void note_missing(const CheckedRule& rule, const Place& place, const Instance* instance,
                    Missing& missing) const;

  // Stops after a few, so that an absurd index costs nothing.
  Missing find_missing() const;
  void check_names(const std::vector<std::string>& strays) const;

  struct Check {
    const Tensor* tensor;
    const Dims* shape;
    Where where;
  };

  std::vector<Check> shape_checks() const;

  // An axis such as H*W waits until another tensor has told one of its symbols. Returns those that still
  // wait.
  std::vector<Check> fit_shapes(std::vector<Check> checks);

  const Table& table_;
  Side side_;
  Variants variants_;
  std::vector<const Named*> tensors_;
  std::vector<const CheckedRule*> owners_;  // by tensor
  std::deque<Named> slices_;
  std::vector<std::map<Place, Instance>> instances_;  // by rule
  std::map<std::string, Counter> counters_;
  Sizes sizes_;
};

}  // namespace weightport::sdk::detail
