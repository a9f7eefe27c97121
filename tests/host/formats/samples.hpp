// One tensor, F32 [2, 3] with the values 0 to 5, saved as "w" in every way that is read.
// The tests open, cut and damage these files, and the fuzzers start from them.
#pragma once

#include "host/formats/containers.hpp"

namespace weightport::test {

struct Sample {
  std::string label;
  std::string bytes;
};

inline const std::string six_transposed = floats({0, 3, 1, 4, 2, 5});

inline std::vector<Sample> pytorch_samples() {
  using namespace py;
  const auto saved = [](const Code& value, const std::string& data = six) {
    return torch_legacy(dict({"w", value}), data);
  };
  const Code hooks = call("collections.OrderedDict");
  const Codes old_arguments{storage(), integer(0), integers({2, 3}), integers({3, 1})};
  const Code config = global("omegaconf.DictConfig") + ")\x81" + remember(7) +
                      dict({"lr", "G" + big_endian(little(0x3ff0000000000000, 8), 8), "_parent", recall(7)}) +
                      "b";
  return {
      {"plain", saved(tensor())},
      {"transposed", saved(tensor({2, 3}, {1, 2}), six_transposed)},
      {"offset", saved(tensor({2, 3}, {4, 1}, 1, storage(8)), floats({9, 0, 1, 2, 9, 3, 4, 5}))},
      {"storage-view",
       saved(tensor({2, 3}, {3, 1}, 0,
                    storage(7, "torch.cuda.FloatStorage", tuple({text("1"), integer(1), integer(6)}))),
             floats({9}) + six)},
      {"negated", saved(tensor({2, 3}, {3, 1}, 0, storage(), dict({"neg", yes, "conj", yes})),
                        floats({-0.0F, -1, -2, -3, -4, -5}))},
      {"parameter", saved(call("torch._utils._rebuild_parameter", {tensor(), yes, hooks}))},
      {"with-attributes", saved(call("torch._tensor._rebuild_from_type_v2",
                                     {global("torch._utils._rebuild_tensor"), global("torch.Tensor"),
                                      tuple(old_arguments), dict({"note", text("x")})}))},
      {"from-device", saved(call("torch._utils._rebuild_device_tensor_from_cpu_tensor",
                                 {tensor(), global("torch.float32"), text("xla:0"), no}))},
      {"old-parameter",
       saved(object("torch.nn.parameter.Parameter", tuple({tensor(), none, none, yes, no})))},
      {"old-tensor", saved(object("torch.FloatTensor", tuple(old_arguments)))},
      {"python-2",
       torch_legacy(call("collections.OrderedDict",
                         {list({list({"U\1w", call("torch._utils._rebuild_tensor", old_arguments)})})}))},
      {"dict-subclass", torch_legacy(call("collections.defaultdict", {none}) + set_items({"w", tensor()}))},
      {"module",
       torch_legacy(module({"w", tensor(), "bias", none}, {"cache", tensor()}, {"act", module({}, {}, {})}))},
      {"training",
       torch_legacy(dict({"model", dict({"state_dict", dict({"w", tensor() + remember(1)})}), "optimizer",
                          list({recall(1)}), "config", config, "seed", "\x8a\x09" + repeated("\x7f", 9),
                          "args", object("argparse.Namespace", dict({"depth", integer(12)})), "memory",
                          object("joblib.memory.Memory", dict({}))}))},
  };
}

inline std::vector<Sample> pickle_samples() {
  using namespace py;
  const auto saved = [](const Code& value) { return pickle(dict({"w", value})); };
  const auto jax = [&](const std::string& maker) {
    return saved(call(
        maker, {global("numpy.core.multiarray._reconstruct"), tuple({}), array_state(bytes(six)), dict({})}));
  };
  const std::string frombuffer = "numpy._core.numeric._frombuffer";
  const Code embedded = call("torch.storage._load_from_bytes", {latin1(torch_legacy(storage()))});
  return {
      {"numpy", saved(array(array_state(bytes(six))))},
      {"latin-1", saved(array(array_state(latin1(six))))},
      {"fortran", saved(array(array_state(bytes(six_transposed), dtype("f4"), yes)))},
      {"big-endian", saved(array(array_state(bytes(big_endian(six, 4)), dtype("f4", ">"))))},
      {"buffer",
       saved(call(frombuffer, {"\x96" + little(24, 8) + six, dtype("f4"), integers({2, 3}), text("C")}))},
      {"permuted-buffer", saved(call(frombuffer, {"\x8e" + little(24, 8) + six_transposed, dtype("f4"),
                                                  integers({3, 2}), text("K"), integers({1, 0})}))},
      {"jax", jax("jax._src.array._reconstruct_array")},
      {"old-jax", jax("jax._src.device_array.reconstruct_device_array")},
      {"haiku", pickle(dict({"params", call("haiku._src.data_structures.FlatMapping",
                                            {dict({"w", array(array_state(bytes(six)))})})}))},
      {"embedded-storage", saved(tensor({2, 3}, {3, 1}, 0, embedded))},
      {"protocol-4", "\x80\x04\x95" + little(0, 8) + "}\x94(\x8c\1w" + array(array_state(bytes(six))) +
                         "\x8c\1s\x8f(h" + little(0, 1) + "\x8c\1m\x8c\1n\x93\x90u."},
  };
}

inline std::vector<Sample> zip_samples(bool crcs) {
  const py::Code weights = py::dict({"w", py::tensor()});
  const py::Code untyped =
      py::call("torch._utils._rebuild_tensor_v3",
               {py::storage(24, "torch.storage.UntypedStorage"), py::integer(0), py::integers({2, 3}),
                py::integers({3, 1}), py::no, py::none, py::global("torch.float32")});
  const ZipStyle stored{.crcs = crcs};
  const ZipStyle packed{.method = 8, .crcs = crcs, .comment = "zipped again"};
  return {
      {"pytorch", torch_zip(weights, six, stored)},
      {"pytorch-deflated", torch_zip(weights, six, packed)},
      {"pytorch-zip64", torch_zip(weights, six, {.crcs = crcs, .zip64 = true})},
      {"pytorch-untyped", torch_zip(py::dict({"w", untyped}), six, stored)},
      {"npz", zip_of({{"w.npy", npy_of()}}, stored)},
      {"npz-deflated", zip_of({{"w.npy", npy_of()}, {"names.npy", npy_of("abcd", "<U1", "()")}}, packed)},
      {"npz-fortran", zip_of({{"w.npy", npy_of(six_transposed, "<f4", "(2L, 3L)", "True", 2)}}, stored)},
      {"npz-big-endian", zip_of({{"w.npy", npy_of(big_endian(six, 4), ">f4")}}, stored)},
  };
}

inline std::vector<Sample> safetensors_samples() {
  return {
      {"safetensors", safetensors_of("{" + entry("w") + "}")},
      {"safetensors-metadata", safetensors_of("{" + entry("\\u0077") + R"(, "__metadata__": {"a": "b"}}  )")},
      {"safetensors-fields", safetensors_of(R"({"__metadata__": null, "w": {"data_offsets": [0, 24],
          "new": [{"shape": [1]}], "shape": [2, 3], "dtype": "F32"}})")},
  };
}

inline std::vector<Sample> msgpack_samples() {
  using namespace packed;
  const std::string others = "\x95\xc0\xcd\1\1\xd0\xff\xca" + floats({1}) + "\xd4\2\1";
  return {
      {"msgpack", map({"w", array()})},
      {"msgpack-state", map({"others", others, "params", map({"w", array()}), "opt", map({"mu", array()})})},
      {"msgpack-chunked",
       map({"w", chunked({"1", array(six.substr(16), "\x91\2"), "0", array(six.substr(0, 16), "\x91\4")})})},
  };
}

}  // namespace weightport::test
