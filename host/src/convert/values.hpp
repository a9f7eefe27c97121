// What `inspect` tells of the values: --stats and --show.
#pragma once

#include <weightport/options.hpp>

#include "engine/statistics.hpp"
#include "plan/plan.hpp"

namespace weightport {

struct ValuesSeen {
  Json of_model = Json::object();
  // By a tensor's place, more members for its JSON object, each led by a comma.
  std::map<std::size_t, std::string> of_tensors;
};

ValuesSeen look_at_values(const Model& model, const InspectOptions& options);

// Whether every finite value would stay finite.
bool fits_f16(const Statistics& found);

// Whether as_numbers gives plain values for it, with what is installed.
bool gives_numbers(DType dtype);

}  // namespace weightport
