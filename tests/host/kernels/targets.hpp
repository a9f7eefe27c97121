// For tests that run once for each set of instructions that this processor has.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "kernels/kernels.hpp"

namespace weightport::test {

inline std::vector<const Kernels*> every_target() {
  std::vector<const Kernels*> targets;
  for (const Kernels& kernels : usable_kernels()) targets.push_back(&kernels);
  return targets;
}

inline std::string name_of_target(const testing::TestParamInfo<const Kernels*>& target) {
  return std::string(target.param->instructions);
}

}  // namespace weightport::test
