// Every folder in plugins/ is tested on its samples/FAMILY/LAYOUT[.VARIANT].tsv, with made-up values.
// A samples/FAMILY/settings.json stands for --set, and a config.json there makes the folder --base.
#include <algorithm>
#include <random>
#include <set>
#include <weightport/host.hpp>
#include <weightport/sdk/kit/sample.hpp>

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

struct Values {
  TensorInfo info;
  std::vector<std::byte> bytes;

  bool operator==(const Values&) const = default;
};

using Model = std::map<std::string, Values>;

// Every byte is from 0x30 to 0x3f, which makes a modest, positive number in each floating-point type.
Model made_up(const fs::path& names) {
  std::minstd_rand random(1);
  Model model;
  for (const auto& [name, tensor] : sdk::kit::read_sample(names).tensors) {
    Values& values = model[name] = {{name, find_dtype(tensor.dtype()).value(), tensor.shape()}};
    values.bytes.resize(byte_size(values.info.dtype, values.info.shape));
    for (std::byte& byte : values.bytes) byte = static_cast<std::byte>(0x30 + random() % 16);
  }
  return model;
}

Checkpoint open_model(const Model& model) {
  std::vector<MemoryTensor> tensors;
  for (const auto& [name, values] : model)
    tensors.push_back({.info = values.info, .data = values.bytes.data()});
  return Checkpoint::from_memory(std::move(tensors));
}

Model run_all(const Conversion& conversion) {
  Model model;
  for (const TensorInfo& info : conversion.tensors()) {
    Values& values = model[info.name] = {info, std::vector<std::byte>(byte_size(info.dtype, info.shape))};
    conversion.read(info.name, values.bytes);
  }
  return model;
}

std::vector<std::string> families() {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(SOURCE_FOLDER "/plugins")) {
    if (entry.is_directory()) names.insert(entry.path().filename());
  }
  for (const char* library : {"generators", "language_models"}) names.erase(library);
  return {names.begin(), names.end()};
}

Host host_of(const std::string& family) {
  return Host({.plugins = {fs::path(BUNDLED_PLUGINS) / (family + ".so")}, .default_plugins = false});
}

const Host& all_families() {
  static const Host host({.plugins = {BUNDLED_PLUGINS}, .default_plugins = false});
  return host;
}

class EveryFamily : public testing::TestWithParam<std::string> {
 protected:
  struct Sample {
    std::string layout;
    Model model;
  };

  void SetUp() override {
    for (const auto& entry : fs::directory_iterator(SOURCE_FOLDER "/tests/plugins/samples/" + GetParam())) {
      const std::string file = entry.path().filename();
      if (file == "settings.json") json::parse(test::contents_of(entry)).get_to(request_.settings);
      if (file == "config.json") request_.base = entry.path().parent_path();
      if (file.ends_with(".tsv")) samples_.push_back({file.substr(0, file.find('.')), made_up(entry)});
    }
    ASSERT_FALSE(samples_.empty());
    json::parse(host_.plugins()).at("plugins").at(0).at("layouts").get_to(layouts_);
  }

  Conversion plan(const Model& model, const std::string& target) const {
    Request request = request_;
    request.target = target;
    return host_.plan(open_model(model), request);
  }

  Detection detect(const Host& host, const Model& model) const {
    Request request;
    request.base = request_.base;
    return host.detect(open_model(model), request);
  }

  // GGUF is more than tensors, and changes their values. So does timm for DINOv2's class token, and it takes
  // only real rope tables of EVA-02. The parity tests take each there and back.
  std::vector<std::string> layouts_of_tensors() const {
    std::vector<std::string> layouts = layouts_;
    std::erase(layouts, "gguf");
    if (GetParam() == "dinov2" || GetParam() == "eva02") std::erase(layouts, "timm");
    return layouts;
  }

  Host host_ = host_of(GetParam());
  std::vector<std::string> layouts_;
  Request request_;
  std::vector<Sample> samples_;
};

TEST_P(EveryFamily, AloneClaimsItsSamplesInEveryLayout) {
  for (const Sample& sample : samples_) {
    EXPECT_EQ(detect(host_, sample.model).layout, sample.layout);
    for (const std::string& layout : layouts_of_tensors()) {
      const Model model = run_all(plan(sample.model, layout));
      // Only experts have other names in MLX than in transformers.
      const bool has_experts = std::ranges::any_of(
          model, [](const auto& each) { return each.first.find(".switch_mlp.") != std::string::npos; });
      std::string expected = layout == "mlx" && !has_experts ? "transformers" : layout;
      if (model == sample.model) expected = sample.layout;  // Some layouts differ only in their other files.
      EXPECT_EQ(detect(host_, model).layout, expected);
      // Any other claim would make this ambiguous, or win.
      const Detection among_all = detect(all_families(), model);
      EXPECT_EQ(among_all.family, GetParam());
      EXPECT_EQ(among_all.layout, expected);
    }
  }
}

TEST_P(EveryFamily, BringsBackAllThatItDoesNotDrop) {
  for (const Sample& sample : samples_) {
    for (const std::string& layout : layouts_of_tensors()) {
      const Conversion there = plan(sample.model, layout);
      const Model converted = run_all(there);
      const Model back = run_all(plan(converted, sample.layout));
      Model expected = sample.model;
      for (const json& dropped : json::parse(there.plan()).value("dropped", json::array())) {
        expected.erase(dropped.at("name").get<std::string>());
      }
      for (const auto& [name, values] : expected) {
        EXPECT_TRUE(back.contains(name) && back.at(name) == values) << name << " by way of " << layout;
      }
    }
  }
}

TEST_P(EveryFamily, RefusesAStrayByName) {
  for (Sample& sample : samples_) {
    Values& stray = sample.model["a_stray"] = sample.model.begin()->second;
    stray.info.name = "a_stray";
    for (const std::string& layout : layouts_) {
      EXPECT_THAT([&] { plan(sample.model, layout); }, test::Refuses(Failure::misfit, "'a_stray'"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Bundled, EveryFamily, testing::ValuesIn(families()), [](const auto& family) {
  std::string name = family.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace weightport
