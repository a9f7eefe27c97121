// Plugins that are made inside a test.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <weightport/test_kit.hpp>

namespace weightport::sdk {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

inline const Dim D("D"), F("F");

// Its layouts are "hub", "a" and "b". A sample is "hub" unless it has a name that starts with "a." or "b.".
class Toy : public Family {
 public:
  using Planner = std::function<Plan(const Input&)>;
  using Detector = std::function<Match(const Input&)>;

  Toy(Planner planner, Detector detector) : planner_(std::move(planner)), detector_(std::move(detector)) {}

  Description describe() const override { return {"toy", "1", "", {{"hub"}, {"a"}, {"b"}}}; }
  Match detect(const Input& input) const override { return detector_(input); }
  Plan plan(const Input& input) const override { return planner_(input); }

  static Match by_prefix(const Input& input) {
    return {.score = 1,
            .layout = !input.under("a.").empty()   ? "a"
                      : !input.under("b.").empty() ? "b"
                                                   : "hub"};
  }

 private:
  Planner planner_;
  Detector detector_;
};

inline kit::Subject toy(Toy::Planner planner, Toy::Detector detector = Toy::by_prefix) {
  const auto exported =
      std::make_shared<detail::Exported>(std::make_unique<Toy>(std::move(planner), std::move(detector)));
  return kit::Subject({exported, exported->plugin()});
}

// Rules for the layout "a", whose names all get the prefix "a.".
inline Rules rules_of_a() { return Rules().under("", "a."); }

inline kit::Subject toy(const Rules& a) {
  return toy([=](const Input& input) { return Tables("hub", {{"a", a}}).convert(input); });
}

inline kit::Sample sample_of(const std::map<std::string, Shape>& shapes) {
  kit::Sample sample;
  for (const auto& [name, shape] : shapes) sample.set(name, shape);
  return sample;
}

inline std::vector<std::string> names_of(const kit::Sample& sample) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : sample.tensors) names.push_back(name);
  return names;
}

// "qkv[4, 1]", or a constant.
inline std::string element(const kit::Sample& sample, const std::string& name, const Shape& index) {
  const auto origin = kit::origin_of(sample.tensors.require(name), index);
  if (!origin) return "computed";
  return origin->constant ? sentence(*origin->constant) : sentence(origin->name, origin->index);
}

}  // namespace weightport::sdk
