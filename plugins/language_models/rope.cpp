// The rotary embedding's scalings, between transformers' object and GGUF's keys and tensors.
#include <cmath>
#include <numbers>

#include "language_models/steps.hpp"

namespace language_models {
namespace {

constexpr const char* divisors_name = "rope_freqs.weight";
constexpr const char* original_length = "original_max_position_embeddings";
constexpr const char* original_length_in_gguf = "rope.scaling.original_context_length";
constexpr const char* amplitude_in_gguf = "rope.scaling.attn_factor";

struct Beta {
  const char* key;
  const char* gguf;
  double usual;
};
constexpr std::array<Beta, 2> betas{
    {{"beta_fast", "rope.scaling.yarn_beta_fast", 32}, {"beta_slow", "rope.scaling.yarn_beta_slow", 1}}};

constexpr std::array<std::pair<const char*, const char*>, 2> longrope_factors{
    {{"long_factor", "rope_factors_long.weight"}, {"short_factor", "rope_factors_short.weight"}}};

// A job's `rope_scaling`, which notes the keys that are read.
class Scaling {
 public:
  explicit Scaling(const Job& job) : job_(job), values_(member(job.config, "rope_scaling")) {}

  std::string type() const {
    if (values_.is_null()) return "default";
    return checked_as(member(values_, "rope_type"), "rope_type", Type::text).get<std::string>();
  }

  const Json& value(std::string_view key) {
    read_.push_back(key);
    return member(values_, key);
  }

  double number(std::string_view key, std::optional<double> usual = {}) {
    if (usual && value(key).is_null()) return *usual;
    return checked_as(value(key), key, Type::real).get<double>();
  }

  double positive(std::string_view key, std::optional<double> usual = {}) {
    const double found = number(key, usual);
    if (found <= 0) refuse(job_.origin, " has rope_scaling.", key, " = ", found, ", which is not above 0");
    return found;
  }

  // The length that the model was first trained on.
  double length() {
    const Json& own = value(original_length);
    const Json& stated = job_.has(original_length) ? job_.config[original_length] : own;
    if (stated.is_null()) return static_cast<double>(job_.count("max_position_embeddings"));
    return checked_as(stated, original_length, Type::count).get<double>();
  }

  double factor() {
    return positive("factor", static_cast<double>(job_.count("max_position_embeddings")) / length());
  }

  void warn_of_the_rest(Plan& plan) const {
    Json rest = values_;
    for (const std::string_view key : read_) {
      if (rest.is_object()) rest.erase(std::string(key));
    }
    if (rest.empty()) return;
    plan.warnings.push_back(sentence(job_.origin, " has ", shown(rest),
                                     " in its rotary scaling, which transformers does not read either"));
  }

 private:
  Json checked_as(const Json& value, std::string_view key, Type type) const {
    return checked_one(value, type, sentence(job_.origin, " has rope_scaling.", key));
  }

  const Job& job_;
  Json values_;
  Names read_{"rope_type", "max_position_embeddings", "finetuned"};
};

bool is_near(double a, double b) { return std::abs(a - b) <= 1e-5 * std::abs(b); }

int64_t rotated_size(const Job& job) {
  const double part = job.has("partial_rotary_factor") ? job.number("partial_rotary_factor") : 1;
  return static_cast<int64_t>(static_cast<double>(job.count("head_dim")) * std::clamp(part, 0.0, 1.0));
}

// In F32 and in this order, as llama.cpp's own files have them.
std::vector<float> llama3_divisors(const Job& job, Scaling& scaling) {
  constexpr int64_t largest_head = 65'536;
  const int64_t size = rotated_size(job);
  if (size > largest_head) refuse("a head of ", size, " is too large for Llama 3's scaling");
  const auto factor = static_cast<float>(scaling.positive("factor"));
  const auto low = static_cast<float>(scaling.positive("low_freq_factor"));
  const auto high = static_cast<float>(scaling.positive("high_freq_factor"));
  const auto length = static_cast<float>(scaling.length());
  std::vector<float> divisors;
  for (int64_t i = 0; i < size; i += 2) {
    const double exponent = static_cast<float>(i) / static_cast<float>(size);
    const float frequency = 1 / static_cast<float>(std::pow(job.number("rope_theta"), exponent));
    const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
    const float blend = (1 / wavelength * length - low) / (high - low);
    divisors.push_back(wavelength < length / high  ? 1
                       : wavelength > length / low ? factor
                                                   : 1 / ((1 - blend) / factor + blend));
  }
  return divisors;
}

double yarn_gain(double factor, double weight = 1) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

// What transformers multiplies the sines and cosines by.
double yarn_amplitude(Scaling& scaling) {
  const double factor = scaling.factor();
  const double above = scaling.number("mscale", 0);
  const double below = scaling.number("mscale_all_dim", 0);
  const bool has_both = above != 0 && below != 0;
  return scaling.positive("attention_factor",
                          has_both ? yarn_gain(factor, above) / yarn_gain(factor, below) : yarn_gain(factor));
}

double longrope_amplitude(double factor, double length) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(length));
}

void note_inexact(Job& job, std::string_view key, const Json& value, std::string_view but) {
  job.plan.inexact.push_back(
      sentence(job.origin, " has rope_scaling.", key, " = ", shown(value), ", but ", but));
}

void write_yarn(Job& job, Scaling& scaling) {
  const double factor = scaling.factor();
  job.put("rope.scaling.type", Type::text, "yarn");
  job.put("rope.scaling.factor", Type::real, factor);
  job.put(original_length_in_gguf, Type::count, scaling.length());
  for (const Beta& beta : betas) {
    const double value = scaling.number(beta.key, 0);
    if (value != 0) job.put(beta.gguf, Type::real, value);
    if (value != 0 && value != beta.usual && !job.architecture.tunes_yarn)
      note_inexact(job, beta.key, value, sentence("llama.cpp takes ", beta.usual, " in this architecture"));
  }
  if (contradicts(scaling.value("truncate"), true))
    note_inexact(job, "truncate", scaling.value("truncate"), "llama.cpp always truncates");
  const double below = job.architecture.tunes_yarn ? scaling.number("mscale_all_dim", 0) : 0;
  if (below != 0) job.put("rope.scaling.yarn_log_multiplier", Type::real, below);
  // llama.cpp ignores `yarn_attn_factor`, and multiplies its own amplitude by this.
  const double rest = yarn_amplitude(scaling) * yarn_gain(factor, below) / yarn_gain(factor);
  if (!is_near(rest, 1)) job.put(amplitude_in_gguf, Type::real, rest);
}

void write_longrope(Job& job, Scaling& scaling) {
  for (const auto& [key, name] : longrope_factors) {
    const Json factors =
        checked(scaling.value(key), Type::real, sentence(job.origin, " has rope_scaling.", key));
    const int64_t pairs = rotated_size(job) / 2;
    if (!factors.is_array() || std::ssize(factors) != pairs)
      refuse(job.origin, " has ", factors.size(), " values in rope_scaling.", key, ", but a head has ", pairs,
             " pairs");
    job.tensors.add(name, literal(factors.get<std::vector<float>>(), {pairs}));
  }
  job.put("rope.scaling.type", Type::text, "longrope");
  job.put(original_length_in_gguf, Type::count, scaling.length());
  job.put(amplitude_in_gguf, Type::real,
          scaling.positive("attention_factor", longrope_amplitude(scaling.factor(), scaling.length())));
  job.plan.notes.emplace_back(
      "llama.cpp chooses LongRoPE's factors by the context that it is given, and transformers by the text's "
      "length");
}

double taken_number(Job& job, std::string_view key, double usual) {
  const Json value = job.take(key, Type::real);
  if (value.is_array()) refuse("the metadata has a list in ", key, ", but a number was expected");
  return value.is_null() ? usual : value.get<double>();
}

Json read_yarn(Job& job, double factor, const Json& length, double amplitude) {
  Json scaling{{"rope_type", "yarn"}, {"factor", factor}, {original_length, length}};
  for (const Beta& beta : betas) {
    if (const double value = taken_number(job, beta.gguf, 0); value != 0) scaling[beta.key] = value;
  }
  const double below =
      job.architecture.tunes_yarn ? taken_number(job, "rope.scaling.yarn_log_multiplier", 0) : 0;
  if (below != 0) scaling.update({{"mscale", 1.0}, {"mscale_all_dim", below}});
  // llama.cpp's converter keeps the model's own values in these two.
  const double stated = taken_number(job, "rope.scaling.yarn_attn_factor", 0);
  if (const Json truncates = job.take("rope.scaling.yarn_truncate", Type::flag); !truncates.is_null())
    scaling["truncate"] = truncates;
  if (amplitude != 1) {
    scaling["attention_factor"] = amplitude * yarn_gain(factor) / yarn_gain(factor, below);
  } else if (stated != 0) {
    scaling["attention_factor"] = stated;
  }
  return scaling;
}

Json read_longrope(Job& job, const Json& length, double amplitude) {
  job.config[original_length] = length;
  const auto trained = static_cast<double>(job.count(original_length));
  const double factor = static_cast<double>(job.count("max_position_embeddings")) / trained;
  Json scaling{{"rope_type", "longrope"}, {"factor", factor}, {original_length, length}};
  for (const auto& [key, name] : longrope_factors) scaling[key] = take_rope_values(job, name);
  if (!is_near(amplitude, longrope_amplitude(factor, trained))) scaling["attention_factor"] = amplitude;
  return scaling;
}

}  // namespace

std::vector<double> take_rope_values(Job& job, std::string_view name) {
  constexpr int64_t most_read = 65'536;
  const Tensor tensor = job.tensors.require(name);
  if (tensor.rank() != 1 || tensor.size(0) < 1 || tensor.size(0) > most_read)
    refuse(quote(name), " has shape ", tensor.shape(), ", but a value for each pair of a head was expected");
  std::vector<double> values = job.input.read(tensor);
  if (!std::ranges::all_of(values, [](double value) { return value > 0; }))
    refuse(quote(name), " holds a value that is not above 0");
  job.tensors.drop(name, "the configuration's rope_scaling stands for it");
  return values;
}

void write_rope(Job& job) {
  if (job.number("rope_theta") <= 0) refuse(job.words_for("rope_theta"), ", which is not above 0");
  Scaling scaling(job);
  const std::string type = scaling.type();
  if (type != "default" && !is_among(job.architecture.scalings, type)) {
    note_inexact(job, "rope_type", type,
                 sentence("llama.cpp has no such scaling in ", quote(job.architecture.gguf)));
    return;
  }
  if (type == "linear") {
    job.put("rope.scaling.type", Type::text, "linear");
    job.put("rope.scaling.factor", Type::real, scaling.positive("factor"));
  } else if (type == "yarn") {
    write_yarn(job, scaling);
  } else if (type == "longrope") {
    write_longrope(job, scaling);
  } else if (type == "llama3") {
    const std::vector<float> divisors = llama3_divisors(job, scaling);
    job.tensors.add(divisors_name, literal(divisors, {std::ssize(divisors)}));
  }
  scaling.warn_of_the_rest(job.plan);
}

void check_rope_for_mlx(Job& job) {
  if (job.number("rope_theta") <= 0) refuse(job.words_for("rope_theta"), ", which is not above 0");
  Scaling scaling(job);
  const std::string type = scaling.type();
  if (type == "default") return;
  if (!is_among(job.architecture.mlx_scalings, type)) {
    note_inexact(job, "rope_type", type,
                 sentence("mlx-lm has no such scaling in ", quote(job.architecture.model_type)));
    return;
  }
  // mlx-lm has defaults of its own, and its Phi reads only the older word for the type.
  Json& written = job.config["rope_scaling"];
  if (type == "linear" || type == "longrope") written["type"] = type;
  written["factor"] = type == "yarn" || type == "longrope" ? scaling.factor() : scaling.positive("factor");
  if (type == "linear" || type == "dynamic") return;
  written[original_length] = static_cast<int64_t>(scaling.length());
  if (type == "llama3") {
    llama3_divisors(job, scaling);  // which refuses what is missing
    return;
  }
  const double stretch = static_cast<double>(job.count("max_position_embeddings")) / scaling.length();
  const bool is_yarn = type == "yarn";
  const double wanted =
      is_yarn ? yarn_amplitude(scaling)
              : scaling.positive("attention_factor", longrope_amplitude(scaling.factor(), scaling.length()));
  const double given = is_yarn ? yarn_gain(scaling.factor(), scaling.number("mscale", 1)) /
                                     yarn_gain(scaling.factor(), scaling.number("mscale_all_dim", 0))
                               : longrope_amplitude(stretch, scaling.length());
  if (!is_near(given, wanted))
    note_inexact(job, "attention_factor", wanted, sentence("mlx-lm takes ", given));
  if (contradicts(scaling.value("truncate"), true))
    note_inexact(job, "truncate", scaling.value("truncate"), "mlx-lm always truncates");
  if (!is_yarn) job.plan.warnings.emplace_back("mlx-lm takes LongRoPE's long factors for short texts too");
  for (const auto& entry : Json(written).get<Json::object_t>()) {
    if (entry.second.is_null()) written.erase(entry.first);
  }
}

void read_rope(Job& job) {
  const Json type = job.take("rope.scaling.type", Type::text);
  job.take("rope.scaling.finetuned", Type::flag);
  double factor = taken_number(job, "rope.scaling.factor", taken_number(job, "rope.scale_linear", 0));
  if (factor == 0 || type == "none") factor = 1;
  if (factor < 0) refuse("the metadata has a rope.scaling.factor of ", factor);
  Json length = job.take(original_length_in_gguf, Type::count);
  if (length.is_null()) length = job.count("max_position_embeddings");
  const double amplitude = taken_number(job, amplitude_in_gguf, 1);

  Json scaling;
  if (type == "yarn") {
    scaling = read_yarn(job, factor, length, amplitude);
  } else if (factor == 1 && job.tensors.contains(longrope_factors.front().second)) {
    scaling = read_longrope(job, length, amplitude);
  } else if (amplitude != 1 || !(type.is_null() || type == "none" || type == "linear")) {
    refuse("the metadata has a rope.scaling.type of ", shown(type), " with an attn_factor of ", amplitude,
           ", for which transformers has no scaling");
  } else if (factor != 1) {
    scaling = {{"rope_type", "linear"}, {"factor", factor}};
  }
  job.config["rope_scaling"] = scaling;
}

std::vector<double> assume_llama3_scaling(Job& job) {
  if (job.has("rope_scaling") || !job.tensors.contains(divisors_name) ||
      !is_among(job.architecture.scalings, "llama3"))
    return {};
  std::vector<double> divisors = take_rope_values(job, divisors_name);
  const Json& base = job.input.base_config("config.json");
  const Json of_base =
      base.is_object() ? member(own_keys_of(job.architecture, base), "rope_scaling") : Json();
  if (member(of_base, "rope_type") == "llama3") {
    job.config["rope_scaling"] = of_base;
  } else {
    job.assume("rope_scaling", llama3_scaling(divisors.back()),
               "as from Llama 3.1; it gives the file's rope_freqs.weight");
  }
  return divisors;
}

void check_llama3_scaling(const Job& job, const std::vector<double>& divisors) {
  Scaling scaling(job);
  if (scaling.type() == "llama3" && std::ranges::equal(llama3_divisors(job, scaling), divisors, is_near))
    return;
  refuse(quote(divisors_name), " is not what a rope_scaling of ", shown(member(job.config, "rope_scaling")),
         " gives. Give the model's own with --base, or with --set rope_scaling=JSON");
}

}  // namespace language_models
