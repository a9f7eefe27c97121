#include "api/conversion.hpp"

#include <algorithm>

#include "convert/verification.hpp"
#include "convert/writing.hpp"
#include "engine/stream.hpp"
#include "formats/described_tree.hpp"
#include "output/write.hpp"
#include "plan/plan_json.hpp"

namespace weightport {

Conversion::State::State(Job checked) : job(std::move(checked)) {
  for (const Plan* plan : plans_with_tensors(job.plan)) {
    for (const Expression& value : plan->values) by_name.push_back({.plan = plan, .value = &value});
    if (job.plan.outputs.empty()) continue;
    for (const TensorInfo& tensor : plan->tensors) {
      of_all_outputs.emplace_back(tensor).name.insert(0, plan->name.empty() ? "" : plan->name + "/");
    }
  }
  for (std::size_t i = 0; i < by_name.size(); ++i) by_name[i].name = tensors()[i].name;
  std::ranges::sort(by_name, {}, &Place::name);
}

const std::vector<TensorInfo>& Conversion::tensors() const& { return state_->tensors(); }

std::string Conversion::plan() const { return plan_text(state_->job.plan); }

std::vector<std::pair<std::string, std::size_t>> Conversion::tree_sources() const {
  const Plan& own = state_->job.plan;
  std::vector<std::pair<std::string, std::size_t>> places;
  for (const Tensor& tensor : own.model->weights.tensors) {
    if (const auto place = place_in_tree(tensor)) {
      places.emplace_back(tensor.name.substr(own.input.removed_prefix.size()), *place);
    }
  }
  return places;
}

std::filesystem::path Conversion::default_output(const std::filesystem::path& folder) const {
  return about(state_->job.label(), [&] { return weightport::default_output(state_->job, folder); });
}

void Conversion::read(std::string_view name, std::span<std::byte> out, const Monitor& monitor) const {
  about(state_->job.label(), [&] {
    const auto tied = state_->job.plan.tied.find(std::string(name));
    const std::string_view stored = tied == state_->job.plan.tied.end() ? name : tied->second;
    const auto found = std::ranges::lower_bound(state_->by_name, stored, {}, &State::Place::name);
    if (found == state_->by_name.end() || found->name != stored) {
      fail(Failure::usage, "the conversion has no tensor {}", quote(name));
    }
    const std::span value(found->value, 1);
    if (out.size() != total_bytes(value)) {
      fail(Failure::usage, "{} has {} bytes, and the buffer for it has {}", quote(name), total_bytes(value),
           out.size());
    }
    Workers workers(threads_for(value), monitor);
    workers.begin("convert", out.size());
    stream_values(value, workers,
                  [&](auto /*index*/, std::uint64_t offset, std::span<const std::byte> bytes) {
                    std::ranges::copy(bytes, out.subspan(offset).begin());
                  });
    check_input(found->plan->model->weights.files, value, workers);
    for (const Adapter& adapter : found->plan->adapters)
      check_input(adapter.model->weights.files, {}, workers);
    workers.report();
  });
}

std::string Conversion::write(const std::filesystem::path& output, const WriteOptions& options) const {
  return json_text(about(state_->job.label(), [&] { return write_job(state_->job, output, options); }));
}

std::string Conversion::finish(const std::filesystem::path& output, const WriteOptions& options) const {
  WriteOptions finishing = options;
  finishing.part.reset();
  finishing.finish = true;
  return write(output, finishing);
}

Comparison Conversion::verify(const Checkpoint& output, const Monitor& monitor) const {
  return about(state_->job.label(), [&] { return verify_job(state_->job, *Access::model(output), monitor); });
}

std::string finish(const std::filesystem::path& output, const WriteOptions& options) {
  return json_text(about(without_credentials(output), [&] { return finish_folder(output, options); }));
}

}  // namespace weightport
