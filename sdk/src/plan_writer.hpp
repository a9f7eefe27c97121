#pragma once

#include <string>
#include <weightport/sdk/plan.hpp>

namespace weightport::sdk::detail {

struct PlanWriter {
  // The plan as JSON. Refuses an input that it neither uses nor drops.
  static std::string text_of(const Plan& plan, const Input& input);

 private:
  static std::string dropped(const Tensors& tensors, const Input& input);
  static void add_config(const Config& config, const std::string& file, const Plan& plan, Json& out);
};

}  // namespace weightport::sdk::detail
