// The embedding API, as the Python package needs it. Every call that may wait releases the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <weightport/host.hpp>
#include <weightport/learn.hpp>

namespace weightport::python {
namespace {

namespace nb = nanobind;
using std::filesystem::path;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
template <class Byte>
using Bytes = nb::ndarray<Byte, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Description = std::tuple<std::string, std::string, Shape>;  // name, dtype and shape

// The host copies and drops its callbacks on threads that do not hold the GIL.
template <class T>
std::shared_ptr<T> share_across_threads(T value) {
  return std::shared_ptr<T>(new T(std::move(value)), [](T* shared) {
    const nb::gil_scoped_acquire gil;
    delete shared;
  });
}

// Python runs its signal handlers only when asked, so this is also what lets Ctrl-C through.
Monitor monitor_of(nb::object callback) {
  return [callback = share_across_threads(std::move(callback))](const Progress& progress) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!callback->is_none()) (*callback)(progress.stage, progress.done, progress.total);
    return true;
  };
}

DType dtype_named(std::string_view name) {
  if (const auto dtype = find_dtype(name)) return *dtype;
  throw Error(Failure::usage, "'" + printable(name) + "' is not a dtype; try 'f16', 'bf16' or 'f32'");
}

// `get_bytes` gives the tensor's row-major bytes on the CPU, and is called only if they are needed.
MemoryTensor lazy_tensor(const Description& description, nb::object get_bytes) {
  struct Source {
    nb::object get_bytes;
    Bytes<const std::uint8_t> bytes;
  };
  const auto& [name, dtype, shape] = description;
  MemoryTensor tensor{.info = {.name = name, .dtype = dtype_named(dtype), .shape = shape}};
  tensor.fetch = [source = share_across_threads(Source{std::move(get_bytes), {}}), info = tensor.info] {
    const nb::gil_scoped_acquire gil;
    source->bytes = nb::cast<Bytes<const std::uint8_t>>(source->get_bytes(), false);
    if (source->bytes.size() != byte_size(info.dtype, info.shape)) {
      throw Error(Failure::usage, "'" + printable(info.name) + "' changed its size while it was in use");
    }
    return static_cast<const void*>(source->bytes.data());
  };
  return tensor;
}

Checkpoint checkpoint_in_tree(const std::string& tree, char separator,
                              const std::vector<std::tuple<Description, nb::object>>& sources,
                              const JobOptions& options) {
  std::vector<MemoryTensor> tensors;
  tensors.reserve(sources.size());
  for (const auto& [description, get_bytes] : sources) tensors.push_back(lazy_tensor(description, get_bytes));
  return Checkpoint::from_tree(tree, separator, std::move(tensors), options.open);
}

std::vector<Description> descriptions_of(const Conversion& conversion) {
  std::vector<Description> descriptions;
  descriptions.reserve(conversion.tensors().size());
  for (const auto& [name, dtype, shape] : conversion.tensors()) {
    descriptions.emplace_back(name, name_of(dtype), shape);
  }
  return descriptions;
}

void read_into(const Conversion& conversion, const std::string& name, const Bytes<std::uint8_t>& out) {
  const Monitor monitor = monitor_of(nb::none());
  const nb::gil_scoped_release released;
  conversion.read(name, std::as_writable_bytes(std::span(out.data(), out.size())), monitor);
}

std::string learn_from(const Checkpoint& a, const Checkpoint& b, const path& recipe, const std::string& first,
                       const std::string& second, const JobOptions& options) {
  return learn(a, b, recipe, {{first, second}, options.write.overwrite, options.write.monitor}).report;
}

void translate_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("weightport._errors").attr("Error");
    PyErr_SetObject(type.ptr(), type(static_cast<int>(error.kind()), error.what()).ptr());
  }
}

void bind_options(nb::module_& module) {
  nb::class_<JobOptions>(module, "Options")
      .def(
          "__init__",
          [](JobOptions* self, nb::object progress) {
            const Monitor monitor = monitor_of(std::move(progress));
            new (self) JobOptions{.open = {.monitor = monitor}, .write = {.monitor = monitor}};
          },
          nb::arg().none())
      .def("set",
           [](JobOptions& options, const std::string& name, const nb::bytes& value) {
             const std::string text(value.c_str(), value.size());
             const nb::gil_scoped_release released;
             options.set(name, text);
           })
      .def("set_template", [](JobOptions& options, const Checkpoint& shapes) {
        options.request.template_checkpoint = shapes;
      });

  std::vector<std::string> names;
  JobOptions unused;
  detail::for_each_option(
      unused, [&](const detail::OptionRow& row, const auto& /*field*/) { names.emplace_back(row.name); });
  module.attr("option_names") = names;
}

void bind_handles(nb::module_& module) {
  module.def("learn", &learn_from, WithoutGil());

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static(
          "open",
          [](const path& source, const JobOptions& options) {
            return Checkpoint::open(source.string(), options.open);
          },
          WithoutGil())
      .def_static("from_tree", &checkpoint_in_tree);

  nb::class_<Conversion>(module, "Conversion")
      .def("tensors", &descriptions_of)
      .def("plan", &Conversion::plan, WithoutGil())
      .def("tree_sources", &Conversion::tree_sources)
      // A converted argument would be a copy, and the tensor would stay unfilled.
      .def("read", &read_into, nb::arg(), nb::arg().noconvert())
      .def(
          "write",
          [](const Conversion& conversion, const path& output, const JobOptions& options) {
            return conversion.write(output, options.write);
          },
          WithoutGil());

  nb::class_<Host>(module, "Host")
      .def(
          "__init__",
          [](Host* self, const std::vector<path>& plugins) { new (self) Host({.plugins = plugins}); },
          WithoutGil())
      .def("inspect", &Host::inspect, WithoutGil())
      .def(
          "detect",
          [](const Host& host, const Checkpoint& input, const JobOptions& options) {
            const Detection found = host.detect(input, options.request);
            return std::tuple(found.family, found.layout, found.variant, found.score, found.evidence,
                              found.against);
          },
          WithoutGil())
      .def(
          "plan",
          [](const Host& host, const Checkpoint& input, const JobOptions& options) {
            return host.plan(input, options.request);
          },
          WithoutGil())
      .def(
          "open_and_plan",
          [](const Host& host, const path& source, const JobOptions& options) {
            return host.plan(source.string(), options.request, options.open);
          },
          WithoutGil())
      .def(
          "convert",
          [](const Host& host, const path& source, const path& output, const JobOptions& options) {
            return host.convert(source.string(), output, options.request, options.write, options.open);
          },
          WithoutGil());
}

}  // namespace
}  // namespace weightport::python

NB_MODULE(_native, module) {
  nanobind::register_exception_translator(weightport::python::translate_error);
  module.attr("version") = weightport::version();
  weightport::python::bind_options(module);
  weightport::python::bind_handles(module);
}
