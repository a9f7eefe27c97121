// Expressions to and from their JSON (docs/plans.md).
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "plan/operations.hpp"

namespace weightport {

class ExpressionReader {
 public:
  // `shared` is the plan's list of that name. All three outlive the reader.
  ExpressionReader(const TensorIndex& inputs, const Scope& scope, std::span<const Json> shared = {})
      : inputs_(inputs), scope_(scope), shared_(shared), used_(inputs.sorted().size()) {}

  // Throws Failure::bad_plan.
  Expression read(const Json& json) { return read(json, 1); }

  // For each of the inputs, in their sorted order, whether an expression has named it.
  const std::vector<bool>& used() const { return used_; }

 private:
  Expression read(const Json& json, int depth);
  Expression read_source(const std::string& input, const std::string& name);
  Expression read_shared(std::int64_t index, int depth);

  const TensorIndex& inputs_;
  const Scope& scope_;
  std::span<const Json> shared_;
  std::vector<bool> used_;
  bool in_shared_ = false;
  std::size_t repeated_nodes_ = 0;
};

// Appends it. `put_source` appends the members that name a tensor.
void put_expression(std::string& out, const Expression& expression,
                    const std::function<void(const Tensor&)>& put_source);

}  // namespace weightport
