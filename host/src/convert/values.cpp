#include "convert/values.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "arithmetic/ggml.hpp"
#include "arithmetic/packed.hpp"
#include "base/error.hpp"
#include "base/pattern.hpp"
#include "engine/cast.hpp"
#include "engine/gather.hpp"
#include "engine/stream.hpp"
#include "output/write.hpp"
#include "remote/inputs.hpp"
#include "remote/watch.hpp"

namespace weightport {
namespace {

std::string members_text(const Json& object) {
  const std::string text = json_text(object);
  return "," + text.substr(1, text.size() - 2);
}

Json statistics_json(const Statistics& found, DType dtype) {
  const auto figure = [&](double value) {
    return found.count == 0 || dtype == DType::c64 ? Json() : Json(value);
  };
  return {{"min", figure(found.min)},     {"max", figure(found.max)},
          {"mean", figure(found.mean)},   {"std", figure(found.deviation())},
          {"nan", found.non_finite.nans}, {"inf", found.non_finite.infinities}};
}

void add_statistics(const Model& model, const Monitor& monitor, ValuesSeen& seen) {
  const std::vector<Tensor>& tensors = model.weights.tensors;
  std::vector<std::size_t> places;
  std::vector<Expression> values;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (gives_numbers(tensors[i].dtype)) {
      places.push_back(i);
      values.push_back(as_numbers(source_of(tensors[i])));
    } else {
      seen.of_tensors[i] = R"(,"min":null,"max":null,"mean":null,"std":null,"nan":null,"inf":null)";
    }
  }
  download_files(model.weights.files, monitor);
  Workers workers(usable_cores(), monitor);
  workers.begin("measure", total_bytes(values));
  const std::vector<Statistics> all = statistics_of(values, workers);
  check_input(model.weights.files, values, workers);
  workers.report();

  std::vector<std::string> beyond;
  for (std::size_t k = 0; k < all.size(); ++k) {
    seen.of_tensors[places[k]] = members_text(statistics_json(all[k], values[k].dtype));
    if (is_floating(values[k].dtype) && !fits_f16(all[k])) beyond.push_back(tensors[places[k]].name);
  }
  const bool is_known = !beyond.empty() || places.size() == tensors.size();
  seen.of_model = {{"fits_f16", is_known ? Json(beyond.empty()) : Json()}, {"beyond_f16", beyond}};
}

// JSON has no number for these three.
Json number_json(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

// A tensor as nested lists. Of a large one, as in NumPy, only the ends of each axis, with "..." between.
class Sampler {
 public:
  explicit Sampler(const Expression& value)
      : value_(value), count_(element_count(value.shape)), mosaic_(count_ == 0 ? Mosaic() : lower(value)) {}

  Json values() { return count_ == 0 ? Json::array() : along(0, 0); }

 private:
  static constexpr std::uint64_t most_whole = 1000;
  static constexpr std::int64_t at_each_end = 3;
  // The ends of many short axes are still a great many.
  static constexpr std::uint64_t most_read = 2000;

  Json along(std::size_t axis, std::int64_t outer) {
    if (axis == value_.shape.size()) return element(outer);
    const std::int64_t length = value_.shape[axis];
    Json list = Json::array();
    for (std::int64_t i = 0; i < length; ++i) {
      const bool is_spent = read_ >= most_read;
      if (is_spent || (count_ > most_whole && i == at_each_end && length > 2 * at_each_end)) {
        list.push_back("...");
        if (is_spent) break;
        i = length - at_each_end;
      }
      list.push_back(along(axis + 1, (outer * length) + i));
    }
    return list;
  }

  Json element(std::int64_t index) {
    ++read_;
    const DType dtype = value_.dtype;
    alignas(double) std::array<std::byte, sizeof(double)> bytes{};
    const auto own = std::span(bytes).first(element_size(dtype));
    gather_range(mosaic_, index * own.size(), own, scratch_);
    if (dtype == DType::i64) return std::bit_cast<std::int64_t>(bytes);
    if (dtype == DType::u64) return std::bit_cast<std::uint64_t>(bytes);
    std::array<double, 2> parts{};
    values_as_doubles(dtype, own, parts.data());
    if (dtype == DType::c64)
      return text_of("{}{:+}j", static_cast<float>(parts[0]), static_cast<float>(parts[1]));
    if (dtype == DType::boolean) return parts[0] != 0;
    return is_floating(dtype) ? number_json(parts[0]) : Json(static_cast<std::int64_t>(parts[0]));
  }

  const Expression& value_;
  std::uint64_t count_;
  Mosaic mosaic_;
  Scratch scratch_;
  std::uint64_t read_ = 0;
};

std::vector<std::size_t> places_to_show(const std::vector<Tensor>& tensors,
                                        const std::vector<std::string>& patterns) {
  std::vector<std::size_t> places;
  for (const std::string& pattern : patterns) {
    const std::size_t before = places.size();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (matches_pattern(pattern, tensors[i].name)) places.push_back(i);
    }
    if (places.size() == before)
      fail(Failure::misfit, "--show {} matches no tensor. {}", quote(pattern), pattern_advice);
  }
  std::ranges::sort(places);
  places.erase(std::unique(places.begin(), places.end()), places.end());
  return places;
}

}  // namespace

bool fits_f16(const Statistics& found) {
  // Halfway from F16's largest value, 65504, to the next that it would have.
  constexpr double rounds_to_infinity = 65520;
  return std::max(-found.min, found.max) < rounds_to_infinity;
}

bool gives_numbers(DType dtype) {
  return !is_packed(dtype) || (is_decodable(dtype) && (!is_decoded_by_ggml(dtype) || has_ggml()));
}

ValuesSeen look_at_values(const Model& model, const InspectOptions& options) {
  const std::vector<Tensor>& tensors = model.weights.tensors;
  const std::vector<std::size_t> shown = places_to_show(tensors, options.show);
  ValuesSeen seen;
  if (options.stats) add_statistics(model, options.monitor, seen);
  const DownloadWatch watch(options.monitor);
  Workers workers(1, options.monitor);
  for (const std::size_t place : shown) {
    const Expression value = as_numbers(source_of(tensors[place]));
    if (is_packed(value.dtype))
      fail(Failure::unsupported, "{} is {}, which cannot be decoded", quote(tensors[place].name),
           name_of(value.dtype));
    seen.of_tensors[place] += members_text({{"values", Sampler(value).values()}});
    check_input(model.weights.files, {&value, 1}, workers);
  }
  return seen;
}

}  // namespace weightport
