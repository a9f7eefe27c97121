// The stage before the layout: each weight becomes W + the adapters' deltas, which a plugin gives.
#pragma once

#include <functional>

#include "convert/configs.hpp"
#include "convert/planning.hpp"

namespace weightport {

// Opens those of the request.
void open_adapters(Planning& planning, const Monitor& monitor);

// The layout through which adapters reach this model; empty if that is its own.
std::string layout_for_adapters(const Registry& registry, const Detection& match);

// Plans the way from `inputs` to another layout of the model's family.
using Viewer = std::function<Plan(const TensorIndex& inputs, const std::string& layout)>;

// `plan` gives the model in its own layout, and still does afterwards. `match` is empty for an unknown
// family.
void merge_adapters(Plan& plan, Planning& planning, Configs& configs, const Detection& match,
                    const Viewer& viewer);

// A merged weight is rounded to its dtype, so that later stages see the model that they know. Where they go
// on to cast or quantise it, this takes that first rounding out.
void round_merges_once(Plan& plan);

// The folder of the adapter that has given the model another vocabulary than `own_config` states, or null.
FileSourcePtr folder_of_new_tokenizer(const Plan& plan, const Json& own_config);

// Whether it reads an adapter or an averaged model.
bool is_merged(const Expression& value, const Plan& plan);

// How many tensors of the plan and of its outputs the adapter reaches.
std::size_t count_merged(const Plan& plan, const Adapter& adapter);

// Refuses an adapter that reaches none.
void refuse_idle_adapters(const Plan& plan);

}  // namespace weightport
