// The last step that holds a job against an output that exists.
#pragma once

#include "convert/job.hpp"

namespace weightport {

// Plans the job that `output` was most likely made by: what the request leaves out is taken from the output.
Job job_for_output(const std::shared_ptr<const Registry>& registry, ModelPtr input, const Model& output,
                   Request request);

Comparison verify_job(const Job& job, const Model& output, const Monitor& monitor);

}  // namespace weightport
