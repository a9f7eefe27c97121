#include "engine/resize.hpp"

#include "base/child_process.hpp"
#include "base/error.hpp"
#include "base/installation.hpp"

namespace weightport {

std::filesystem::path require_compute_helper() {
  if (const auto helper = find_helper("weightport-compute")) return *helper;
  fail(Failure::helper,
       "resizing needs the helper program weightport-compute, which is neither in {} nor on PATH. It comes "
       "with weightport's .tar.gz archive and with a build from source: put their lib/weightport folder on "
       "PATH",
       escape(installation_folder().string()));
}

// The arguments are those that host/compute/main.cpp describes.
void run_resize(const Resizing& step, const DenseTensor& input, DenseTensor& output) {
  std::vector<std::string> arguments{"resize", step.mode, step.antialias ? "antialias" : "plain"};
  for (const std::int64_t length : input.shape) arguments.push_back(std::to_string(length));
  for (const std::int64_t length : std::span(output.shape).last(2))
    arguments.push_back(std::to_string(length));
  for (const double scale : step.scales) arguments.push_back(text_of("{}", scale));
  ChildProcess helper(require_compute_helper(), arguments);
  helper.send(input.bytes);
  helper.receive(output.bytes);
}

}  // namespace weightport
