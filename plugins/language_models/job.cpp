#include "language_models/job.hpp"

#include <array>
#include <cfloat>
#include <charconv>
#include <cmath>

namespace language_models {
namespace {

struct TypeFacts {
  const char* gguf;
  const char* words;
  double least = 0;
  double most = 0;
};

// In the order of Type.
constexpr std::array<TypeFacts, 6> type_facts{{{"u32", "a whole number above 0", 1, UINT32_MAX},
                                               {"u32", "a whole number from 0", 0, UINT32_MAX},
                                               {"i32", "a whole number", INT32_MIN, INT32_MAX},
                                               {"f32", "a number", -FLT_MAX, FLT_MAX},
                                               {"bool", "true or false"},
                                               {"string", "text"}}};

const TypeFacts& facts_of(Type type) { return type_facts[static_cast<size_t>(type)]; }

// 1e-6, rather than the 9.999999974752427e-07 that an F32 holds.
double shortest(double number) {
  const std::string digits = sentence(static_cast<float>(number));
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

Json value_of(const Job& job, std::string_view key, Type type) {
  return checked_one(member(job.config, key), type, sentence(job.origin, " has ", key));
}

}  // namespace

Json checked_one(const Json& value, Type type, const std::string& what) {
  const TypeFacts& facts = facts_of(type);
  if (type == Type::flag ? value.is_boolean() : type == Type::text && value.is_string()) return value;
  if (value.is_number() && facts.least < facts.most) {
    const auto number = value.get<double>();
    const bool fits = number >= facts.least && number <= facts.most;
    if (fits && type == Type::real) return number;
    if (fits && number == std::floor(number)) return static_cast<int64_t>(number);
  }
  refuse(what, " = ", shown(value), ", but ", facts.words, " was expected");
}

Json checked(const Json& value, Type type, const std::string& what) {
  if (!value.is_array()) return checked_one(value, type, what);
  Json list = Json::array();
  for (const Json& each : value) list.push_back(checked_one(each, type, what + "[...]"));
  return list;
}

std::string shown(const Json& value) {
  constexpr size_t longest = 120;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

Json parsed(std::string_view json) { return Json::parse(json); }

bool is_among(const Names& names, std::string_view name) {
  return std::ranges::any_of(names, [&](std::string_view each) {
    return each.ends_with('*') ? name.starts_with(each.substr(0, each.size() - 1)) : name == each;
  });
}

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool Job::has(std::string_view key) const { return !member(config, key).is_null(); }

int64_t Job::count(std::string_view key) const { return value_of(*this, key, Type::count).get<int64_t>(); }

double Job::number(std::string_view key) const { return value_of(*this, key, Type::real).get<double>(); }

bool Job::flag(std::string_view key) const { return has(key) && value_of(*this, key, Type::flag) == true; }

std::string Job::words_for(std::string_view key) const {
  const std::string value = shown(member(config, key));
  if (input.setting<std::string>(key)) return sentence("--set gives ", key, " = ", value);
  if (defaulted.contains(key)) return sentence(origin, " lacks ", key, ", which is then ", value);
  return sentence(origin, " has ", key, " = ", value);
}

std::string_view Job::key_for(std::string_view gguf) const {
  const auto row = std::ranges::find(architecture.keys, gguf, &Key::gguf);
  return row == architecture.keys.end() ? std::string_view() : row->config;
}

void Job::assume(const std::string& key, const Json& value, const std::string& reason) {
  config[key] = value;
  assumed.push_back({key, reason});
}

void Job::put(std::string_view key, Type type, const Json& value) {
  const std::string name = sentence(architecture.gguf, ".", key);
  if (plan.typed_metadata.contains(name)) return;
  plan.typed_metadata[name] = {facts_of(type).gguf, checked(value, type, sentence(origin, " gives ", name))};
}

void Job::omit(std::string_view key) {
  plan.typed_metadata.try_emplace(sentence(architecture.gguf, ".", key));
}

Json Job::take(std::string_view key, Type type) {
  const std::string name = sentence(architecture.gguf, ".", key);
  taken.insert(name);
  const Json& value = input.metadata(name);
  if (value.is_null()) {
    // So arrives a float that is not finite.
    if (std::ranges::count(input.metadata_keys(), name) > 0) refuse("the metadata's ", name, " is no number");
    return {};
  }
  const Json known = checked(value, type, "the metadata has " + name);
  return known.is_number_float() ? Json(shortest(known.get<double>())) : known;
}

}  // namespace language_models
