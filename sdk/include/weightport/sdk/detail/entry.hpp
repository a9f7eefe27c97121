#pragma once

#include <weightport/plugin.h>

#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <weightport/sdk/detail/plan_writer.hpp>
#include <weightport/sdk/family.hpp>

namespace weightport::sdk::detail {

inline std::string description_text(const Description& description) {
  Json out = {{"name", description.name},       {"version", description.version},
              {"summary", description.summary}, {"layouts", Json::array()},
              {"options", Json::array()},       {"takes_template", description.takes_template}};
  const std::vector<Layout>& layouts = description.layouts;
  for (const Layout& layout : layouts) {
    out["layouts"].push_back({{"name", layout.name}, {"extension", layout.extension}});
  }
  if (layouts.size() > 1) out["default_route"] = Json::array({layouts[0].name, layouts[1].name});
  for (const Option& option : description.options) {
    out["options"].push_back({{"name", option.name}, {"help", option.help}});
  }
  return json_text(out);
}

inline std::string match_text(const Match& match) {
  if (match.score == 0 && match.layout.empty()) return R"({"score":0})";
  return json_text({{"score", match.score},
                    {"layout", match.layout},
                    {"variant", match.variant},
                    {"evidence", match.evidence},
                    {"against", match.against}});
}

// A Family behind the C ABI. It does not move, because the ABI's struct points into it.
class Exported {
 public:
  explicit Exported(std::unique_ptr<const Family> family)
      : family_(std::move(family)),
        description_(description_text(family_->describe())),
        plugin_{WEIGHTPORT_ABI_VERSION,
                sizeof(weightport_plugin),
                description_.c_str(),
                family_.get(),
                detect,
                plan,
                convert} {}
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;

  const weightport_plugin* plugin() const { return &plugin_; }

 private:
  // Replies with what `work` gives or throws.
  template <class Work>
  static int answer(const void* self, const weightport_call* call, const Work& work) noexcept {
    try {
      call->reply(call, work(*static_cast<const Family*>(self)).c_str());
      return WEIGHTPORT_DONE;
    } catch (const Refusal& refusal) {
      call->reply(call, refusal.what());
      return WEIGHTPORT_REFUSED;
    } catch (const std::exception& error) {
      call->reply(call, error.what());
    } catch (...) {
      call->reply(call, "it threw something that is not a std::exception");
    }
    return WEIGHTPORT_FAILED;
  }

  static int detect(const void* self, const weightport_call* call) noexcept {
    return answer(self, call, [&](const Family& family) { return match_text(family.detect(Input(*call))); });
  }

  static int plan(const void* self, const weightport_call* call) noexcept {
    return answer(self, call, [&](const Family& family) {
      const Input input(*call);
      return PlanWriter::text_of(family.plan(input), input);
    });
  }

  static int convert(const void* self, const weightport_call* call, const DLTensor* inputs,
                     size_t input_count, DLTensor* output) noexcept {
    return answer(self, call, [&](const Family& family) {
      family.convert(Step(*call, {inputs, input_count}, *output));
      return std::string();
    });
  }

  std::unique_ptr<const Family> family_;
  std::string description_;
  weightport_plugin plugin_;
};

// Null if the family cannot be made or described. Never destroyed: another thread may be in a call at exit.
template <class Subclass>
const weightport_plugin* entry() noexcept {
  try {
    static const Exported* const exported = new Exported(std::make_unique<const Subclass>());
    return exported->plugin();
  } catch (...) {
    return nullptr;
  }
}

}  // namespace weightport::sdk::detail
