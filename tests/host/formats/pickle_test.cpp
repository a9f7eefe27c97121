#include "host/formats/expect.hpp"

namespace weightport::test::py {
namespace {

Code one_weight() { return dict({"w", tensor()}); }

void expect_tensor_refusal(const Code& value, Failure kind, const std::string& words) {
  expect_refusal(torch_zip(dict({"gain", value})), kind, "'gain': " + words);
}

TEST(Pickle, RefusesFaultyOpcodes) {
  const std::vector<Sample> faults{
      {"operand is missing", "R"},
      {"operand is missing", "N(\x85"},
      {"mark is missing", "Nt"},
      {"memo has no entry 5", recall(5)},
      {"0xff is no opcode", "\xff"},
      {"a key has no value", "}(Nu"},
      {"cannot hold them", "NNa"},
      {"name is not text", "NN\x93"},
      {"a line has no end", "c" + repeated("x", 6000)},
      {"truncated", "\x8e" + little(~0ULL, 8)},
  };
  for (const auto& [words, code] : faults) expect_refusal(pickle(code), Failure::damaged, words);
}

TEST(Pickle, SaysWhatItDoesNotRead) {
  expect_refusal(pickle("\x97"), Failure::unsupported, "out of band");
  expect_refusal(pickle("Vtext\n"), Failure::unsupported, "protocol 0");
  expect_refusal(pickle(global("joblib.numpy_pickle.NumpyArrayWrapper")), Failure::unsupported, "joblib");
  expect_refusal(pickle(none) + pickle(none), Failure::ambiguous, "several pickles");
  expect_refusal(pickle(one_weight()), Failure::damaged, "give the original file");
}

TEST(Pickle, ListsTheNamesThatItWouldHaveCalled) {
  const Weights weights =
      opened(torch_zip(dict({"w", tensor(), "hook", call("builtins.print", {text("hello")})})));
  EXPECT_EQ(weights.globals, (Names{"builtins.print", "collections.OrderedDict", "torch.FloatStorage",
                                    "torch._utils._rebuild_tensor_v2"}));
  EXPECT_EQ(left_out_of(weights), Names{"hook:0"});
}

TEST(Pickle, ALongPythonNameIsCutSoThatUsingItStaysCheap) {
  const std::string name = "torch." + repeated("x", 4000);
  EXPECT_THAT(opened(torch_zip(dict({"w", tensor(), "odd", call(name)}))).globals,
              testing::Contains(name.substr(0, 200)));
}

TEST(Pickle, AHighMemoIndexReservesNothing) {
  const Code tied =
      dict({"a", tensor() + remember(0xfffffff0), "b", recall(0xfffffff0) + remember(3), "c", recall(3)});
  EXPECT_EQ(names_in(opened(torch_zip(tied))), (Names{"a", "b", "c"}));
}

TEST(TorchTensors, AViewMustLieWithinItsStorage) {
  expect_tensor_refusal(tensor({2, 3}, {3, 1}, 1), Failure::damaged,
                        "with shape [2, 3] and strides [3, 1] it ends at byte 28");
  expect_tensor_refusal(tensor({2, 3}, {-3, 1}, 3), Failure::damaged, "the strides");
  expect_tensor_refusal(tensor({2, 3}, {1}), Failure::damaged, "the strides");
  expect_tensor_refusal(tensor({2, 3}, {3, 1}, -1), Failure::damaged, "its offset");
  expect_tensor_refusal(tensor({1 << 30, 2}, {1LL << 59, 1}), Failure::limit,
                        "a size or offset is too large");
  expect_tensor_refusal(tensor({7}, {1}, 0, storage(7)), Failure::damaged,
                        "its storage, '0', should have 28 bytes");
  expect_tensor_refusal(tensor({6}, {1}, 0, replaced(storage(), text("0"), text("1"))), Failure::damaged,
                        "its storage, '1', is not in the file");
  EXPECT_EQ(names_in(opened(
                torch_zip(dict({"empty", tensor({0, 3}, {99, 99}, 99), "row", tensor({1, 6}, {99, 1})})))),
            (Names{"empty", "row"}));
}

TEST(TorchTensors, ABroadcastViewIsWrittenOutUnlessItClaimsTerabytes) {
  EXPECT_EQ(values_of(opened(torch_zip(dict({"w", tensor({2, 6}, {0, 1})}))).tensors[0]), six + six);
  expect_tensor_refusal(tensor({1 << 20, 1 << 20}, {0, 0}), Failure::limit, "its bytes and those before it");
}

TEST(TorchTensors, AViewOfMillionsOfFarPiecesIsRefused) {
  constexpr std::int64_t elements = 1'000'000;
  const auto file = [](std::int64_t side) {
    const Code view = tensor({side, side, side}, {1201, 1301, 1409}, 0, storage(elements));
    return torch_zip(dict({"w", view}), std::string(4 * elements, '\0'));
  };
  EXPECT_EQ(opened(file(100)).tensors[0].shape, (Shape{100, 100, 100}));
  expect_refusal(file(200), Failure::limit, "scattered in 8000000 pieces");
}

TEST(TorchTensors, WhatCannotBeConvertedIsRefusedAmongTheWeightsAndIgnoredBesideThem) {
  const std::vector<Sample> unconvertible{
      {"it is a sparse", call("torch._utils._rebuild_sparse_tensor")},
      {"it is a quantized", call("torch._utils._rebuild_qtensor")},
      {"it is on the meta", call("torch._utils._rebuild_meta_tensor_no_storage")},
      {"it is a tensor subclass", call("torch._utils._rebuild_wrapper_subclass")},
      {"it is made by", call("torch._utils._rebuild_tensor_v9")},
      {"its dtype, 'ComplexDoubleStorage'", tensor({1}, {1}, 0, storage(1, "torch.ComplexDoubleStorage"))},
  };
  for (const auto& [words, value] : unconvertible) {
    expect_tensor_refusal(value, Failure::unsupported, words);
    EXPECT_EQ(left_out_of(opened(torch_zip(dict({"model", one_weight(), "other", value})))),
              Names{"other:1"});
  }
}

TEST(TorchTensors, ALegacyStorageMustBeTheOneThatIsDescribed) {
  expect_refusal(torch_legacy(one_weight(), six + six), Failure::damaged,
                 "not one that the pickle describes");
  expect_refusal(replaced(torch_legacy(one_weight()), integer(1001), integer(1002)), Failure::unsupported,
                 "version");
}

TEST(TorchTensors, OneEmbeddedFileIsNotParsedWithoutEnd) {
  const Code file = bytes(torch_legacy(storage()) + std::string(1'000'000, 'x')) + remember(0);
  Codes tensors;
  for (int i = 0; i < 1100; ++i) {
    tensors.push_back(
        tensor({6}, {1}, 0, call("torch.storage._load_from_bytes", {i == 0 ? file : recall(0)})));
  }
  expect_refusal(pickle(list(tensors)), Failure::limit, "its storages come to");
}

TEST(NumpyArrays, RefusesBytesThatDoNotFit) {
  const auto refused = [](const Code& value, const std::string& words) {
    expect_refusal(pickle(dict({"w", value})), Failure::damaged, words);
  };
  refused(array(array_state(bytes("few"))), "takes 24 bytes");
  refused(array(array_state(latin1(six + "x"))), "Latin-1");
  refused(array(array_state(replaced(latin1(six), "\xc2\x80", "\xc4\x80"))), "Latin-1");
  refused(array(array_state(none)), "not bytes");
  refused(call("numpy._core.numeric._frombuffer",
               {bytes(six), dtype("f4"), integers({2, 3}), text("K"), integers({1, 1})}),
          "no order of the axes");
}

TEST(FindWeights, UnwrapsAndReportsWhatStandsBeside) {
  const Weights weights = opened(torch_zip(
      dict({"epoch", integer(3), "ema", none, "model", dict({"net", one_weight(), "scale", tensor()}),
            "optimizer", object("torch.optim.SGD", dict({"state", list({tensor(), tensor()})})), "args",
            object("argparse.Namespace", dict({"heads", integers({6, 6})}))})));
  EXPECT_EQ(names_in(weights), Names{"w"});
  EXPECT_EQ(weights.found_under, "model.net");
  EXPECT_EQ(left_out_of(weights), (Names{"epoch:0", "ema:0", "optimizer:2", "args:0", "model.scale:1"}));
  EXPECT_EQ(weights.values.dump(), R"({"args":{"heads":[6,6]},"ema":null,"epoch":3})");
}

TEST(FindWeights, SelectChoosesAmongWrappersKeysAndObjects) {
  const std::string file = torch_zip(
      dict({"teacher", dict({"t", tensor()}), "student", dict({"s", tensor()}), "a.b",
            list({none, one_weight()}), "object", object("train.State", dict({"params", one_weight()})),
            "slots", object("train.State", tuple({none, dict({"params", one_weight()})})), "named",
            global("train.Pair") + tuple({none, one_weight()}) + "\x81"}));
  expect_refusal(file, Failure::ambiguous, "'teacher', 'student'");
  expect_refusal(file, Failure::misfit, "'teacher' has no key 'x', only 't'", "teacher.x");
  EXPECT_EQ(names_in(opened(file, "student")), Names{"s"});
  EXPECT_EQ(names_in(opened(file, ".")), (Names{"teacher.t", "student.s", "a.b.1.w"}));
  for (const char* path : {"a.b.1", "object", "object.params", "slots", "named.1"}) {
    EXPECT_EQ(names_in(opened(file, path)), Names{"w"}) << path;
  }
}

TEST(FindWeights, AModuleCountsAsItsStateDict) {
  const Code shared = module({"w", tensor()}, {"mean", tensor(), "cache", tensor()}, {}) + remember(0);
  const Weights weights =
      opened(torch_zip(module({}, {}, {"model", shared, "head", recall(0), "absent", none})));
  EXPECT_EQ(names_in(weights), (Names{"model.w", "model.mean", "head.w", "head.mean"}));
}

TEST(FindWeights, RefusesNamesThatCannotBeKept) {
  expect_refusal(torch_zip(dict({"a.w", tensor(), "a", one_weight()})), Failure::ambiguous, "'a.w'");
  expect_refusal(torch_zip(dict({"\xff\x1b", tensor()})), Failure::unsupported, R"('\xff\x1b' is not UTF-8)");
  expect_refusal(torch_zip("}" + integers({1}) + tensor() + "s"), Failure::unsupported, "text and integers");
  expect_refusal(torch_zip(object("train.State", one_weight())), Failure::unsupported, "--select .");
  expect_refusal(torch_zip(dict({"lr", integer(1)})), Failure::unsupported, "no tensors");
}

TEST(FindWeights, DeepNestingIsRefusedAmongTheWeightsAndHarmlessBesideThem) {
  const Code deep = tensor() + repeated("\x85", 100'000);
  expect_refusal(torch_zip(dict({"w", deep})), Failure::limit, "1000 levels");
  EXPECT_EQ(names_in(opened(torch_zip(dict({"model", one_weight(), "history", deep})))), Names{"w"});
}

TEST(FindWeights, ACycleIsFollowedOnce) {
  const Weights weights =
      opened(torch_zip("}" + remember(0) + set_items({"self", list({recall(0)}), "w", tensor()})));
  EXPECT_EQ(names_in(weights), Names{"w"});
  expect_refusal(torch_zip("}" + remember(0) + set_items({"w", tensor(), "model", recall(0)})),
                 Failure::limit, "levels");
}

TEST(FindWeights, SharedReferencesMayNotMultiply) {
  const Code doubled = tensor() + repeated("2\x86", 60);  // each tuple holds the one before twice
  expect_refusal(torch_zip(dict({"w", doubled})), Failure::limit, "shared references multiply");
  EXPECT_EQ(names_in(opened(torch_zip(dict({"model", one_weight(), "other", doubled})))), Names{"w"});
}

}  // namespace
}  // namespace weightport::test::py
