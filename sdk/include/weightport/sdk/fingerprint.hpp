#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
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

  // The tensor that a mark stands for, if there is one.
  std::optional<Tensor> find(std::string_view mark) const;
  Fingerprint& has(std::string_view mark);

  // A mark of a look-alike; `meaning` says which.
  Fingerprint& lacks(std::string_view mark, std::string_view meaning = {});

  // Any other objection, such as a shape or a value of the configuration.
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
  Match match_;
};

// The first of the best matches, among those of the layout that the user named, if any. Refuses an input
// that has every mark of two layouts: either guess might convert cleanly and be wrong.
Match best_of(const Input& input, const std::vector<Fingerprint>& fingerprints);

}  // namespace weightport::sdk
