#include "commands.hpp"
#include "console.hpp"
#include "folding.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "setup.hpp"
#include "summary.hpp"

namespace weightport::cli {
namespace {

std::string expression_text(const Json& expression);

std::string inputs_text(const Json& expression) {
  Lines inputs;
  for (const Json& input : member(expression, "inputs")) inputs.push_back(expression_text(input));
  return join(inputs);
}

// As NumPy spells it: "[:, 0:384]".
std::string slice_text(const Json& slice) {
  Lines axes(slice.at("axis").get<std::size_t>(), ":");
  axes.push_back(shown(slice, "start") + ":" + shown(slice, "stop"));
  return "[" + join(axes) + "]";
}

std::string expression_text(const Json& expression) {
  const std::string op = shown(expression, "op");
  const auto numbers = [&](const char* key) { return shape_text(expression.at(key).get<Shape>()); };
  if (op == "source") return join({shown(expression, "input"), shown(expression, "name")}, ":");
  if (op == "fill")
    return text_of("fill({})", expression.contains("value") ? shown(expression, "value") : "0");
  if (op == "literal")
    return expression.at("values").size() == 1 ? shown(expression.at("values")[0]) : "literal";
  if (op == "concat")
    return text_of("concat({}; axis {})", inputs_text(expression), shown(expression, "axis"));
  if (op == "custom") return text_of("{}({})", shown(expression, "step"), inputs_text(expression));
  if (!expression.contains("of")) return text_of("{}({})", op, inputs_text(expression));

  const std::string operand = expression_text(expression.at("of"));
  if (op == "slice") return operand + slice_text(expression);
  if (op == "permute") return operand + " | permute " + numbers("axes");
  if (op == "reshape") return operand + " | reshape " + numbers("shape");
  if (op == "resize")
    return text_of("{} | resize {} {}", operand, numbers("size"), shown(expression, "mode"));
  return join({operand, "|", op, shown(expression, "dtype"), shown(expression, "result")}, " ");
}

// The plan without its tensors, which become `rows` as they are read: as a tree they take 20 times their
// text.
Json without_tensors(const std::string& plan, Lines& rows) {
  return Json::parse(plan, [&](int depth, Json::parse_event_t event, const Json& parsed) {
    const bool is_tensor = (depth == 2 || depth == 4) && event == Json::parse_event_t::object_end &&
                           parsed.contains("shape") && member(parsed, "value").contains("op") &&
                           parsed.contains("name");
    if (is_tensor) rows.push_back(expression_text(parsed.at("value")));
    return !is_tensor;
  });
}

void print_table(const Lines& values, const std::vector<TensorInfo>& outputs) {
  Lines rows{"OUTPUT\tDTYPE\tSHAPE\tFROM"};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& output = outputs[i];
    rows.push_back(text_of("{}\t{}\t{}\t{}", printable(output.name), name_of(output.dtype),
                           shape_text(output.shape), values.at(i)));
  }
  for (const std::string& line : align_columns(fold_rows(rows))) print(line);
}

Conversion conversion_of(const Plan& command) {
  const Host host = load_host(command.setup, command.style);
  ProgressBar bar(command.style);
  const JobOptions options = job_options(command.setup, bar.monitor());
  return host.plan(command.input, options.request, options.open);
}

Lines needed_lines(const Json& plan) {
  Lines lines;
  const auto add = [&](const Json& owner, const char* what) {
    for (const Json& need : member(owner, "needs"))
      lines.push_back(
          text_of("--set {}=... for the {}: {}", shown(need, "setting"), what, shown(need, "reason")));
  };
  for (const char* owner : {"wrapper", "folder"}) add(member(plan, owner), owner);
  for (const Json& folder : member(plan, "folders")) add(folder, "folder");
  return lines;
}

}  // namespace

int run(const Plan& command) {
  const Conversion conversion = conversion_of(command);
  if (command.style.json) {
    for (const std::string& line : split(conversion.plan(), '\n')) print(line);
    return exit_success;
  }
  Lines values;
  const Json plan = without_tensors(conversion.plan(), values);
  print_warnings(plan, command.style);
  print_table(values, conversion.tensors());
  print();

  std::uint64_t bytes = 0;
  for (const TensorInfo& output : conversion.tensors()) bytes += byte_size(output.dtype, output.shape);
  if (!shown(plan, "family").empty()) print_field("Detected", family_text(plan, "source"));
  print_field("Target", join({shown(plan, "target"), count_text(conversion.tensors().size(), "tensor"),
                              size_text(bytes)}));
  print_list("Averaged", averaged_lines(plan));
  print_list("Merged", merged_lines(plan));
  print_list("Dropped", brief_reasons(member(plan, "dropped")));
  print_list("Inexact", shown_items(member(plan, "inexact")));
  print_list("Needs", needed_lines(plan));
  print_list("Notes", first_few(shown_items(member(plan, "notes"))));
  print_field("Build", shown(plan, "build"));
  return exit_success;
}

}  // namespace weightport::cli
