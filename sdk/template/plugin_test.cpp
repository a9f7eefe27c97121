// Runs the built plugin on the names and shapes in sample.tsv. No weights are needed.
#include <cstdio>
#include <weightport/test_kit.hpp>

using namespace weightport::sdk;

int main() try {
  int failures = 0;
  const auto expect = [&](bool holds, const char* what) {
    std::printf("%s: %s\n", holds ? "ok" : "FAILED", what);
    if (!holds) ++failures;
  };

  const kit::Subject plugin(WEIGHTPORT_PLUGIN_FILE);
  const kit::Sample sample = kit::read_sample("sample.tsv");
  expect(plugin.claims(sample) && plugin.detect(sample).layout == "original", "the sample is detected");
  expect(!plugin.claims(kit::Sample().set("fc.weight", {10, 8})), "another model is not");

  const kit::Converted ported = plugin.convert(sample, {.target = "ported"});
  const Tensor key = ported.output.tensors.require("layers.0.key.weight");
  expect(kit::origin_of(key, {0, 0}) == kit::Origin{"mixers.0.qkv.weight", {8, 0}},
         "the key starts a third of the way down qkv");
  expect(ported.dropped.contains("mask_token"), "the mask token is dropped");
  expect(plugin.lost_in_round_trip(sample, {.target = "ported"}).empty(), "all else comes back exactly");

  const std::string refusal = plugin.refusal(kit::Sample(sample).set("stray", {1}));
  expect(refusal.find("'stray'") != std::string::npos, "an unknown tensor is refused by name");
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::printf("FAILED: %s\n", error.what());
  return 1;
}
