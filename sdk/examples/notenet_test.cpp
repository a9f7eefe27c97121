#include <weightport/test_kit.hpp>

using namespace weightport::sdk;

static void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

int main() {
  const kit::Subject plugin(WEIGHTPORT_PLUGIN_FILE);
  const kit::Sample sample = kit::read_sample("notenet.tsv");
  expect(plugin.detect(sample).layout == "original", "detection");

  const kit::Sample flax = plugin.convert(sample).output;
  const Tensor key = flax.tensors.require("Bar_1/key/kernel");
  expect(kit::origin_of(key, {5, 2}) == kit::Origin{"bars.1.qkv.weight", {8 + 2, 5}}, "the key's elements");
  expect(flax.configs.at("config.json").at("bars") == 2, "the configuration");
  expect(plugin.lost_in_round_trip(sample).empty(), "the round trip");
}
