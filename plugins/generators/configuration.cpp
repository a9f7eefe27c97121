#include "generators/configuration.hpp"

#include <numeric>

namespace weightport::generators {

using sdk::Json;

Configuration::Configuration(const sdk::Input& input, const sdk::Model& model,
                             const std::vector<std::string>& classes)
    : table{.columns = {{.layout = diffusers,
                         .file = "config.json",
                         .constants = {{"_diffusers_version", "0.43.0"}},
                         .marks = {{"_class_name", classes}},
                         .harmless = {"_*"},
                         .ignores_unknown_keys = true,
                         .of_the_files = {"_name_or_path", "quantization_config", "dtype", "torch_dtype"}},
                        {.layout = single_file}}},
      input_(&input),
      model_(&model) {
  const Json& own = sdk::member(input.config("config.json"), "_class_name");
  const Json& named = own.is_null() ? sdk::member(input.base_config("config.json"), "_class_name") : own;
  column().constants["_class_name"] = classes.front();
  for (const std::string& each : classes) {
    if (named == each) column().constants["_class_name"] = each;
  }
}

void Configuration::size(const char* key, const sdk::Dim& size, const char* setting) {
  table.rows.push_back({.keys = {key, ""}, .size = size, .setting = setting});
}

void Configuration::value(const char* key, const Json& value) {
  table.rows.push_back({.keys = {key, ""}, .value = value});
  if (value.is_null()) absent_.emplace_back(key);
}

void Configuration::usual(const char* key, const Json& value) { column().exclusive[key] = value; }

void Configuration::assumed(const char* key, const Json& value, const std::string& reason,
                            const Json& given) {
  table.rows.push_back({.keys = {key, ""}, .given = given, .assumed = value, .reason = reason});
}

// Only on the way there: on the way back, the value is reported as assumed.
sdk::ConfigKey Configuration::in_single_file(const Json& released) const {
  return input_->target() == single_file && !released.is_null() ? sdk::fixed(released) : "";
}

void Configuration::released(const char* key, const Json& value, const std::string& reason) {
  table.rows.push_back({.keys = {key, in_single_file(value)}, .assumed = value, .reason = reason});
}

void Configuration::harmless(const std::vector<std::string>& keys) {
  column().harmless.insert(column().harmless.end(), keys.begin(), keys.end());
}

void Configuration::heads(int64_t size, bool is_released, const Json& given) {
  const sdk::Dim width("D");
  derives_head_size_ = true;
  released_heads_ = is_released ? model_->size(width) / size : 0;
  released("num_attention_heads", is_released ? Json(released_heads_) : Json(),
           sdk::sentence(is_released ? "" : "the number of attention heads: no release has this width, and ",
                         "every release has heads of size ", size));
  table.rows.back().setting = "heads";
  table.rows.back().divides = width;
  table.rows.back().given = given;
}

void Configuration::rotary_axes(const char* key, const std::vector<int64_t>& shares, bool is_released) {
  const int64_t head = model_->size(sdk::Dim("H"));
  rotary_key_ = key;
  if (is_released && std::reduce(shares.begin(), shares.end()) == head)
    return released(key, shares, "every release of this width has them");
  released(key, nullptr,
           sdk::sentence("a list of even numbers that add up to the size of a head, ", head,
                         ". No release has this model's sizes; theirs is ", Json(shares).dump()));
}

void Configuration::check_rotary_axes() const {
  const Json shares = stated(rotary_key_);
  if (shares.is_null()) return;
  const int64_t head = model_->size(sdk::Dim("H"));
  int64_t left = shares.is_array() ? head : -1;
  for (const Json& share : shares) {
    const int64_t size = share.is_number_integer() ? share.get<int64_t>() : -1;
    left = size < 0 || size > left || size % 2 != 0 ? -1 : left - size;
  }
  if (left != 0) {
    sdk::refuse(rotary_key_,
                " must be a list in brackets, of even numbers that add up to the size of a head, ", head);
  }
}

sdk::Config Configuration::config() const {
  sdk::ConfigTable whole = table;
  for (const std::string& key : absent_) {
    if (!stated(key).is_null()) sdk::refuse(key, " is stated, but the model has no tensors for it");
    // Only now, since what an input says of a constant is not read.
    whole.columns.front().constants[key] = nullptr;
  }
  if (!rotary_key_.empty()) check_rotary_axes();
  if (derives_head_size_) {
    const Json count = stated("heads");
    const int64_t heads = count.is_null() ? released_heads_ : count.get<int64_t>();
    if (heads > 0) {
      whole.rows.push_back(
          {.keys = {"attention_head_dim", ""}, .value = model_->size(sdk::Dim("D")) / heads});
    }
  }
  return sdk::configure(whole, *input_, *model_);
}

}  // namespace weightport::generators
