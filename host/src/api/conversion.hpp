#pragma once

#include "convert/job.hpp"

namespace weightport {

struct Conversion::State {
  explicit State(Job checked);

  struct Place {
    std::string_view name;
    const Plan* plan = nullptr;
    const Expression* value = nullptr;
  };

  const std::vector<TensorInfo>& tensors() const {
    return job.plan.outputs.empty() ? job.plan.tensors : of_all_outputs;
  }

  Job job;
  std::vector<TensorInfo> of_all_outputs;
  std::vector<Place> by_name;
};

}  // namespace weightport
