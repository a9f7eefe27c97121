// `diff`: how two models differ, tensor by tensor and block by block.
#pragma once

#include "convert/opening.hpp"
#include "registry/registry.hpp"

namespace weightport {

// The plugins serve to compare a model with its quantised copy in another layout.
Comparison diff_models(const std::shared_ptr<const Registry>& registry, const ModelPtr& a, const ModelPtr& b,
                       const CompareOptions& options);

}  // namespace weightport
