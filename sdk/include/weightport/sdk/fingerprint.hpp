#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weightport/sdk/dim.hpp>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk {

// The answer of Family::detect. From 0.75 the score claims the checkpoint; below, it is a near miss.
struct Match {
  double score = 0;
  std::string layout{};
  std::string variant{};
  std::vector<std::string> evidence{};
  std::vector<std::string> against{};
};

// The few marks that tell one layout from all other checkpoints. With nothing against it the score is 1;
// otherwise it is a near miss, in proportion to the marks that were found.
//
// A mark is a name pattern. Its indices are tried at 0 and 1 only, so that a mark costs a few binary
// searches, and a model that lacks one tensor of one block is still claimed and then refused by name.
class Fingerprint {
 public:
  // Every mark is looked for under `prefix`.
  Fingerprint(const Input& input, std::string layout, std::string prefix = {});

  // An input that has no name with this prefix may lack it in the marks that follow.
  Fingerprint& optional_prefix(std::string_view prefix);

  // The tensor that a mark stands for, if there is one.
  std::optional<Tensor> find(std::string_view mark) const;

  // The symbols of `shape` are shared among the marks of one fingerprint.
  Fingerprint& has(std::string_view mark, const Dims& shape = {});

  // A mark of a look-alike; `meaning` says which.
  Fingerprint& lacks(std::string_view mark, std::string_view meaning = {});

  // Objects to a config.json with another `model_type`. Call it last: it reads the file only if all holds so
  // far.
  Fingerprint& model_type(const std::vector<std::string>& types);

  // Any other objection.
  Fingerprint& against(std::string objection);

  // Words for the user. Several are joined by commas.
  Fingerprint& variant(std::string_view words);

  // Adds the marks and the variant of another part of the model.
  Fingerprint& with(const Fingerprint& other);

  // Whether some mark was found and nothing is against it so far.
  bool holds() const { return !match_.evidence.empty() && match_.against.empty(); }

  Match match() const;

 private:
  const Input* input_;
  std::string prefix_;
  std::string absent_prefix_;
  std::vector<std::pair<Tensor, Dims>> shapes_;  // those that fit
  Match match_;
};

// The first of the best matches, among those of the layout that the user named, if any. Refuses an input
// that has every mark of two layouts: either guess might convert cleanly and be wrong.
Match best_of(const Input& input, const std::vector<Fingerprint>& fingerprints);

}  // namespace weightport::sdk
