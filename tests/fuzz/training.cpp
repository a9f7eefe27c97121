// Sharded checkpoints. The input is a pickle, which goes into a folder whose other files are sound.
#include "base/checked.hpp"
#include "formats/weights.hpp"
#include "fuzz/target.hpp"
#include "host/formats/containers.hpp"
#include "host/formats/in_memory.hpp"
#include "support/scratch.hpp"

namespace weightport::fuzz {
namespace {

namespace py = test::py;

void read_small_tensors(const test::Scratch& folder) {
  for (const Tensor& tensor : read_weights(folder.path(), "").tensors) {
    const std::uint64_t reach = reach_of(tensor.dtype, tensor.shape, tensor.strides);
    require(lies_within(tensor.offset, reach, tensor.storage->size()), "a view lies within its storage");
    if (byte_size(tensor) <= 512) test::values_of(tensor);
  }
}

std::string zipped(const std::string& pickle) {
  return test::zip_of({{"m/data.pkl", pickle}, {"m/data/0", test::six}});
}

// Two chunks side by side, which are the two halves of one file.
py::Code dcp_metadata(std::int64_t chunk_bytes) {
  const auto object = [](const std::string& name, const py::Codes& members) {
    return py::object("metadata." + name, py::dict(members));
  };
  py::Codes chunks;
  py::Code stored = "}(";
  for (const std::int64_t half : {0, 1}) {
    const py::Code start = py::integers({0, 3 * half});
    chunks.push_back(object("ChunkStorageMetadata", {"offsets", start, "sizes", py::integers({2, 3})}));
    stored += object("MetadataIndex", {"fqn", py::text("w"), "offset", start}) +
              object("_StorageInfo", {"relative_path", py::text("__0_0.distcp"), "offset",
                                      py::integer(half * chunk_bytes), "length", py::integer(chunk_bytes)});
  }
  const py::Code properties =
      py::object("metadata.TensorProperties", py::tuple({py::global("torch.float32")}));
  const py::Code tensor = object("TensorStorageMetadata", {"properties", properties, "size",
                                                           py::integers({2, 6}), "chunks", py::list(chunks)});
  const py::Code path = py::tuple({py::text("model"), py::text("list"), py::integer(1)});
  return object("Metadata", {"state_dict_metadata", py::dict({"w", tensor}), "planner_data",
                             py::dict({"w", path}), "storage_data", stored + "u"});
}

py::Code dtensor_state(std::int64_t rank) {
  const py::Code type = py::global("torch.distributed.tensor.DTensor");
  const py::Code spec = py::object(
      "spec.DTensorSpec",
      py::dict({"mesh",
                py::object("mesh.DeviceMesh", py::dict({"_coordinate_on_dim", py::integers({0, rank})})),
                "placements",
                py::tuple({py::call("types.Replicate"),
                           py::object("types.Shard", py::dict({"dim", py::integer(1)}))})}));
  const py::Code dtensor =
      py::call("torch._tensor._rebuild_from_type_v2",
               {py::global("torch._utils._rebuild_wrapper_subclass"), type,
                py::tuple({type, py::global("torch.float32"), py::integers({2, 6})}),
                py::tuple({py::none, py::dict({"_local_tensor", py::tensor(), "_spec", spec})})});
  return py::dict({"w", dtensor, "buffer", py::tensor()});
}

// It serves as the model states and as each rank's optimizer states.
py::Code zero_states(const std::string& vectors, const Shape& frozen) {
  const py::Code optimizer = py::dict({"zero_stage", py::integer(2), "partition_count", py::integer(2),
                                       vectors, py::list({py::tensor({6}, {1})}), "param_alignment_paddings",
                                       py::list({py::integers({1, 0})})});
  return py::dict({"optimizer_state_dict", optimizer, "module", py::dict({"buffer", py::tensor()}),
                   "buffer_names", py::list({py::text("buffer")}), "param_shapes",
                   py::list({py::dict({"a", py::integers({7}), "b", py::integers({2, 2})})}),
                   "frozen_param_shapes", py::dict({"f", py::integers(frozen)}), "frozen_param_fragments",
                   py::dict({"f", py::tensor()}), "shared_params", py::dict({"tied", py::text("a")})});
}

}  // namespace

Target dcp_target() {
  const std::string chunk = test::torch_zip(py::tensor({2, 3}, {1, 2}));
  const auto run = [chunk](const std::string& pickle) {
    static const test::Scratch folder;
    folder.write("__0_0.distcp", chunk + chunk);
    folder.write(".metadata", pickle);
    read_small_tensors(folder);
  };
  return {"dcp", run, {py::pickle(dcp_metadata(std::ssize(chunk)))}};
}

Target dtensors_target() {
  const auto run = [](const std::string& pickle) {
    static const test::Scratch folder;
    folder.write("model_world_size_2_rank_0.pt", zipped(pickle));
    folder.write("model_world_size_2_rank_1.pt", test::torch_zip(dtensor_state(1)));
    read_small_tensors(folder);
  };
  return {"dtensor-ranks", run, {py::pickle(dtensor_state(0))}};
}

Target zero_target() {
  const auto run = [](const std::string& pickle) {
    static const test::Scratch folder;
    const std::string file = zipped(pickle);
    folder.write("mp_rank_00_model_states.pt", file);
    for (const std::string rank : {"zero_pp_rank_0", "zero_pp_rank_1"}) {
      folder.write(rank + "_mp_rank_00_model_states.pt", file);
      folder.write(rank + "_mp_rank_00_optim_states.pt", file);
    }
    read_small_tensors(folder);
  };
  return {"deepspeed-zero",
          run,
          {py::pickle(zero_states("single_partition_of_fp32_groups", {3, 2})),
           py::pickle(zero_states("fp32_flat_groups", {11}))}};
}

}  // namespace weightport::fuzz
