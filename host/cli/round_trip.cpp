#include "round_trip.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "report.hpp"

namespace weightport::cli {
namespace {

using Names = std::set<std::string>;

struct Ingredients {
  Names sources;
  bool computed = false;  // by a step that need not have an exact inverse
};

void gather(const Json& expression, Ingredients& found) {
  const std::string op = shown(expression, "op");
  if (op == "source") found.sources.insert(shown(expression, "name"));
  constexpr std::array exact{"source", "slice", "concat", "permute", "reshape", "fill"};
  if (std::ranges::count(exact, op) == 0) found.computed = true;
  if (expression.contains("of")) gather(expression.at("of"), found);
  for (const Json& input : member(expression, "inputs")) gather(input, found);
}

Ingredients ingredients_of(const Json& output) {
  Ingredients found;
  gather(output.at("value"), found);
  return found;
}

Names inputs_given_up(const Json& plan) {
  Names names;
  for (const Json& dropped : member(plan, "dropped")) names.insert(shown(dropped, "name"));
  for (const Json& output : plan.at("tensors")) {
    if (Ingredients found = ingredients_of(output); found.computed) names.merge(found.sources);
  }
  return names;
}

Names excused_outputs(const Json& reference, const Json& there, const Json& back) {
  const Names given_up = inputs_given_up(there);
  Names excused;
  for (const Json& output : reference.at("tensors")) {
    const Names sources = ingredients_of(output).sources;
    const auto is_given_up = [&](const std::string& source) { return given_up.contains(source); };
    if (sources.empty() || std::ranges::any_of(sources, is_given_up)) excused.insert(shown(output, "name"));
  }
  for (const Json& output : back.at("tensors")) {
    if (ingredients_of(output).computed) excused.insert(shown(output, "name"));
  }
  return excused;
}

bool can_write(const Json& plan, const char* container) {
  return plan.contains(container) && member(plan.at(container), "needs").empty();
}

}  // namespace

Checkpoint write_and_open(const Conversion& conversion, const std::filesystem::path& folder,
                          const Monitor& monitor) {
  const Json plan = Json::parse(conversion.plan());
  const char* name = "model.safetensors";
  if (can_write(plan, "wrapper")) name = "model.pt";
  if (can_write(plan, "folder")) name = "";
  std::filesystem::remove_all(folder);
  conversion.write(folder / name, {.monitor = monitor});
  return Checkpoint::open(folder / name);
}

Lines lost_tensors(const Conversion& reference, const Conversion& there, const Conversion& back,
                   const Checkpoint& returned, const Monitor& monitor) {
  const Json report = Json::parse(reference.verify(returned, monitor).report);
  Lines lost = shown_items(report.at("only_in_a"));
  for (const Json& pair : report.at("renamed")) lost.push_back(shown(pair, "a"));
  for (const Json& item : report.at("different")) lost.push_back(shown(item, "name"));
  const Names excused =
      excused_outputs(Json::parse(reference.plan()), Json::parse(there.plan()), Json::parse(back.plan()));
  std::erase_if(lost, [&](const std::string& name) { return excused.contains(name); });
  return lost;
}

}  // namespace weightport::cli
