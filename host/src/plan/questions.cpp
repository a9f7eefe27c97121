#include "plan/questions.hpp"

#include "base/error.hpp"
#include "base/fields.hpp"
#include "engine/cast.hpp"
#include "engine/compare.hpp"
#include "engine/gather.hpp"
#include "engine/stream.hpp"
#include "plan/expression_json.hpp"

namespace weightport {
namespace {

constexpr std::uint64_t most_values_asked = 65'536;

std::vector<double> values_of(const Expression& subject, Workers& workers) {
  const std::uint64_t count = element_count(subject.shape);
  if (count > most_values_asked || subject.dtype == DType::c64 || is_packed(subject.dtype)) {
    fail(Failure::bad_plan, "it asked for the values of {} {}; the limit is {} real numbers",
         name_of(subject.dtype), shape_text(subject.shape), most_values_asked);
  }
  std::vector<std::byte> bytes(byte_size(subject.dtype, subject.shape));
  gather_range(lower(subject), 0, bytes);
  // These values shape the plan even if their tensor is then dropped.
  check_sources({&subject, 1}, workers);
  std::vector<double> values(count);
  values_as_doubles(subject.dtype, bytes, values.data());
  return values;
}

}  // namespace

Json answer_about_values(const Json& question, const TensorIndex& inputs, const Scope& scope) {
  ExpressionReader reader(inputs, scope);
  Fields fields(question, Failure::bad_plan);
  const std::string kind = fields.text("ask");
  const Expression subject = reader.read(fields.require("of"));
  Workers workers(0, {});
  if (kind == "values") return {{kind, values_of(as_numbers(subject), workers)}};
  if (kind == "zero") return {{kind, is_zero(as_numbers(subject), workers)}};
  if (kind == "equal") return {{kind, is_identical(subject, reader.read(fields.require("to")), workers)}};
  fail(Failure::bad_plan, "unknown question {}", quote(kind));
}

}  // namespace weightport
