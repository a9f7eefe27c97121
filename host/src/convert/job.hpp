// A job is a request, checked against its input. Writing, verifying and reading are last steps on one.
#pragma once

#include "convert/planning.hpp"

namespace weightport {

struct Job {
  Planning planning;
  Plan plan;
  bool is_saved = false;  // it follows a plan that the user gave

  std::string label() const { return plan.model->label(); }
};

// These throw for what the request lacks, has in excess, or would get wrong.
Job plan_job(std::shared_ptr<const Registry> registry, const ModelPtr& model, const Request& request);
// The output's extension may imply the target.
Job plan_job(std::shared_ptr<const Registry> registry, const std::string& source, const Request& request,
             const OpenOptions& open, const std::filesystem::path& output = {});
Job load_job(std::shared_ptr<const Registry> registry, const ModelPtr& model, std::string_view saved_plan);

// What one of its plans was cast to.
std::optional<DType> dtype_of(const Job& job, const Plan& plan);

// The extension of a file in the plan's target layout, where the user names none.
std::string usual_extension(const Job& job, const Plan& plan);

// As lines of a refusal.
std::string questions_text(const std::vector<Reasoned>& needs);

}  // namespace weightport
