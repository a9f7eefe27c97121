// The host's end of the plugin ABI, for a sample that has no values.
#pragma once

#include <weightport/plugin.h>

#include <set>
#include <stdexcept>
#include <string>
#include <vector>
#include <weightport/sdk/input.hpp>
#include <weightport/sdk/kit/origin.hpp>
#include <weightport/sdk/kit/sample.hpp>

namespace weightport::sdk::detail {

// An expression of docs/plans.md. `used` gains the inputs that it names.
Tensor evaluate(const Json& json, const Tensors& inputs, std::set<std::string>& used);

// One call of detect or plan.
class FakeHost {
 public:
  using Function = int (*)(const void*, const weightport_call*);

  FakeHost(const kit::Sample& sample, bool is_planning) : sample_(sample), is_planning_(is_planning) {}

  Json call(Function function, const void* self, const Json& context);

 private:
  static void reply(const weightport_call* call, const char* text) noexcept;

  static const char* ask(const weightport_call* call, const char* question) noexcept;

  static const char* read_file(const weightport_call* call, const char* name, int in_base,
                               size_t* size) noexcept;

  const kit::Sample& sample_;
  bool is_planning_;
  std::string reply_;
  std::string answer_;
  std::string file_;
  std::string fault_;
};

}  // namespace weightport::sdk::detail
