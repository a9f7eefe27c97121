#pragma once

#include <string>
#include <weightport/sdk/merge.hpp>

namespace weightport::sdk::detail {

// Ends a refusal over a stray tensor.
inline constexpr const char* stray_advice = ". --drop PATTERN leaves out what is no part of the model";

struct PlanWriter {
  // The plan as JSON. Refuses an input that it neither uses nor drops.
  static std::string text_of(Plan plan, const Input& input);
  static std::string text_of(const Merge& merge, const Input& adapter);

 private:
  static std::string dropped(const Tensors& tensors, const Input& input);
  static void add_config(const Config& config, const std::string& file, const Plan& plan, Json& out);
};

}  // namespace weightport::sdk::detail
