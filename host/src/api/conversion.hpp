#pragma once

#include <mutex>

#include "convert/job.hpp"

namespace weightport {

struct Conversion::State {
  explicit State(Job checked) : job(std::move(checked)) {}

  struct Place {
    std::string_view name;
    const Plan* plan = nullptr;
    const Expression* value = nullptr;
  };

  struct Listing {
    std::vector<TensorInfo> tensors;  // of all outputs
    std::vector<Place> by_name;
  };

  // Made when it is first asked for, since writing needs none.
  const Listing& listing() const;

  Job job;

 private:
  mutable std::once_flag listed_;
  mutable Listing listing_;
};

}  // namespace weightport
