#include <array>
#include <weightport/host.hpp>

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace weightport {
namespace {

using testing::HasSubstr;
using Pair = std::array<float, 2>;

Checkpoint checkpoint_of(const Pair& gain) {
  return Checkpoint::from_memory({{.info = {"epoch", DType::f32, {}}, .data = gain.data()},
                                  {.info = {"gain", DType::f32, {2}}, .data = gain.data()}});
}

Pair read_pair(const Conversion& conversion, std::string_view name) {
  Pair values{};
  conversion.read(name, std::as_writable_bytes(std::span(values)));
  return values;
}

TEST(Loading, APluginOfTheFirstAbiDetectsPlansAsksAndConverts) {
  const Host host({.plugins = {VERSION_1_PLUGIN}, .default_plugins = false});
  const Pair gain{1.5F, -3};
  const Pair zeros{};
  EXPECT_EQ(host.detect(checkpoint_of(gain)).family, "first");
  EXPECT_EQ(read_pair(host.plan(checkpoint_of(gain)), "twice"), (Pair{3, -6}));
  EXPECT_THAT([&] { host.plan(checkpoint_of(zeros)); }, test::Refuses(Failure::misfit, "'gain' is zero"));
}

TEST(Loading, ARecipeConvertsBesideABrokenOne) {
  const test::Scratch folder;
  folder.write("bad.json", R"({"recipe": 1, "name": "bad", "version": "1", "layouts": [
      {"name": "a", "has": []}, {"name": "b", "has": [], "rules": [{"rename": "gain"}]}]})");
  folder.write("good.json", R"({"recipe": 1, "name": "good", "version": "1", "layouts": [
      {"name": "a", "has": ["gain"]},
      {"name": "b", "has": ["swapped"], "rules": [
        {"rename": "gain", "to": "swapped", "moves": ["swap_halves"]}, {"drop": "epoch", "because": "no weight"}]}]})");
  const Host host({.plugins = {folder.path()}, .default_plugins = false});
  const Pair gain{1, 2};
  EXPECT_EQ(read_pair(host.plan(checkpoint_of(gain)), "swapped"), (Pair{2, 1}));
  EXPECT_THAT(
      host.plugins(),
      HasSubstr(R"(bad.json","reason":"layout 'b': rule 1 (rename 'gain'): the field 'to' is missing)"));
}

}  // namespace
}  // namespace weightport
