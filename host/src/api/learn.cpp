#include "learn/learning.hpp"

namespace weightport {

Learnt learn(const Checkpoint& a, const Checkpoint& b, const std::filesystem::path& recipe,
             const LearnOptions& options) {
  return learn_recipe(Access::model(a), Access::model(b), recipe, options);
}

}  // namespace weightport
