// What verify needs beside the comparison of tensors.
#pragma once

#include "api/state.hpp"
#include "output/blueprint.hpp"

namespace weightport {

// The target that `output` was most likely converted to. Empty is the default route.
std::string infer_target(const Registry& registry, const Checkpoint::State& input,
                         const Checkpoint::State& output, const Request& request);

// The dtype of all the output's floating-point tensors, if a cast is what would give them that.
std::optional<DType> infer_dtype(const std::vector<TensorInfo>& planned, const Weights& output);

// Lists a file among a report's `different_files`, which settles its verdict.
void report_file(Json& report, const std::string& name, const std::string& reason);

// Reports a JSON file in `folder` unless it has the expected values, however they are laid out.
void verify_json(const TextFile& expected, const std::filesystem::path& folder, Json& report);

// Adds `different_files` and `unchecked_files` to a report.
void verify_config(const Conversion::State& conversion, const std::filesystem::path& output, Json& report);

}  // namespace weightport
