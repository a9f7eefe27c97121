// From two checkpoints with the same weights to a recipe on the disk:
//
//     fingerprints -> proposals -> neighbours -> leftovers -> indices -> sizes -> text -> verification
#pragma once

#include <weightport/learn.hpp>

#include "convert/opening.hpp"

namespace weightport {

Learnt learn_recipe(const ModelPtr& a, const ModelPtr& b, const std::filesystem::path& recipe,
                    const LearnOptions& options);

}  // namespace weightport
