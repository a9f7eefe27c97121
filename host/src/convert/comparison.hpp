#pragma once

#include <weightport/host.hpp>

#include "engine/compare.hpp"
#include "plan/plan.hpp"

namespace weightport {

// How one side, A, differs from another, B. docs/cli.md has the fields.
struct Differences {
  struct Pair {
    TensorSpec a;
    TensorSpec b;
    std::optional<Discrepancy> values;  // none where the shapes differ
  };

  std::uint64_t compared = 0;
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  std::vector<std::pair<std::string, std::string>> renamed;
  std::vector<Pair> different;
  std::vector<Pair> non_finite;
  double max_abs = 0;
  double max_rel = 0;
  std::vector<Reasoned> different_files;
  std::vector<Reasoned> unchecked_files;

  bool same() const {
    return only_in_a.empty() && only_in_b.empty() && renamed.empty() && different.empty() &&
           different_files.empty();
  }
};

bool have_same_bytes(const FilePtr& first, const FilePtr& second, const Monitor& monitor);

// All but the lists of files.
Json differences_json(const Differences& found);

// Where both have typed metadata, the keys that make them run otherwise with the same tensors.
std::vector<std::string> notes_on_metadata(const Weights& a, const Weights& b);

// Adds how their tensors differ. Where A is one of a plan's outputs, its name stands before theirs.
void compare_tensors(const Plan& a, const Plan& b, Tolerance tolerance, const Monitor& monitor,
                     Differences& found);

}  // namespace weightport
