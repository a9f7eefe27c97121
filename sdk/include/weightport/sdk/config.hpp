#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/input.hpp>

namespace weightport::sdk {

namespace detail {
struct PlanWriter;
}

// What the user must give with `--set` before a file that holds it can be written.
struct Need {
  std::string setting;
  std::string reason;
};

// Where to look for a value that the tensors cannot tell.
struct Choice {
  std::string setting{};  // a declared option that gives it, beside the key's own name
  Json given{};           // what the input says in another spelling; null if nothing
  Json assumed{};         // the last resort, which is reported; null to ask the user instead
  std::string reason{};   // why that is assumed, or why the user is asked
};

// Builds a target's configuration, and keeps track of where each value came from.
class Config {
 public:
  // `inherited` is the input's own configuration, where it is of the target's kind. Its keys are carried
  // over unless they are derived or set.
  explicit Config(const Input& input, const Json& inherited = {})
      : input_(&input), values_(inherited.is_object() ? inherited : Json::object()) {
    for (auto each = values_.begin(); each != values_.end(); ++each) {
      settable_.insert(each.key());
      const auto text = input.setting<std::string>(each.key());
      // An inherited 10000 may stand for a real number, so any number may replace it.
      if (text) *each = detail::parse_setting(each.key(), *text, each->is_number() ? Json(0.0) : *each);
    }
  }

  // A value that the tensors fix. `--set` of another is refused, and an inherited one is overruled.
  void derive(const std::string& key, const Json& value) {
    const Json set = setting(key, value);
    if (contradicts(set, value)) {
      refuse("--set ", key, "=", detail::json_text(set), " contradicts the tensors, which give ",
             detail::json_text(value));
    }
    if (const Json& old = member(values_, key); contradicts(old, value)) {
      notes_.push_back(sentence("the input's configuration has ", key, " = ", detail::json_text(old),
                                ", but the tensors give ", detail::json_text(value)));
    }
    settable_.insert(key);
    values_[key] = value;
  }

  // Takes the first of: `--set`, the inherited value, `given`, `assumed`. Gives null if the user must be
  // asked.
  Json choose(const std::string& key, const Choice& choice) {
    settable_.insert(key);
    Json value = setting(key, choice.assumed);
    if (value.is_null() && !choice.setting.empty()) value = setting(choice.setting, choice.assumed);
    if (value.is_null()) value = member(values_, key);
    if (value.is_null()) value = choice.given;
    if (value.is_null() && !choice.assumed.is_null()) {
      value = choice.assumed;
      assumed_.push_back({key, choice.reason});
    }
    if (value.is_null()) {
      need(choice.setting.empty() ? key : choice.setting, choice.reason);
    } else {
      values_[key] = value;
    }
    return value;
  }

  // The same for a count or a size: refuses what is not a whole number above 0.
  std::optional<int64_t> choose_positive(const std::string& key, const Choice& choice) {
    const Json value = choose(key, choice);
    if (value.is_null()) return std::nullopt;
    if (!value.is_number_integer() || value.get<int64_t>() < 1) {
      refuse(key, choice.setting.empty() ? "" : " (--set " + choice.setting + ")", " is ",
             detail::json_text(value), ", but a whole number above 0 was expected");
    }
    return value.get<int64_t>();
  }

  Json assume(const std::string& key, const Json& value, const std::string& reason) {
    return choose(key, {.assumed = value, .reason = reason});
  }

  // Keeps the configuration from being written, whatever is set.
  void need(const std::string& setting, const std::string& reason) {
    for (const Need& each : needs_) {
      if (each.setting == setting) return;
    }
    needs_.push_back({setting, reason});
  }

  const Json& values() const { return values_; }
  const std::vector<Need>& needs() const { return needs_; }

 private:
  friend struct detail::PlanWriter;

  Json setting(const std::string& key, const Json& example) const {
    const auto text = input_->setting<std::string>(key);
    return text ? detail::parse_setting(key, *text, example) : Json();
  }

  const Input* input_;
  Json values_;
  std::set<std::string> settable_;
  std::vector<Need> assumed_;
  std::vector<Need> needs_;
  std::vector<std::string> notes_;
};

}  // namespace weightport::sdk
