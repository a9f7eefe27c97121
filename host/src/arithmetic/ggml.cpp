#include "arithmetic/ggml.hpp"

#include "base/error.hpp"

#ifdef WEIGHTPORT_HAS_GGML

#include <dlfcn.h>
#include <ggml.h>

#include <exception>

#include "base/installation.hpp"
#include "tensor/dtype.hpp"

namespace weightport {
namespace {

// A copy of libggml-base under a name of our own: a build with fused multiply-adds would give other bytes.
constexpr const char* ggml_file = "weightport-ggml.so";

struct Ggml {
  decltype(&ggml_get_type_traits) traits = nullptr;
  std::string fault;
};

Ggml load_ggml() {
  const auto path = find_helper(ggml_file);
  if (!path)
    return {.fault = text_of("it is neither in {} nor on PATH", escape(installation_folder().string()))};
  // Loading it sets a handler that starts a debugger, which is not ours to do to a program.
  const std::terminate_handler own = std::get_terminate();
  void* library = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
  std::set_terminate(own);
  if (library == nullptr) return {.fault = escape(dlerror())};
  Ggml found{reinterpret_cast<decltype(Ggml::traits)>(dlsym(library, "ggml_get_type_traits"))};
  if (found.traits == nullptr) found.fault = "it is not ggml";
  return found;
}

const Ggml& loaded_ggml() {
  static const Ggml library = load_ggml();
  return library;
}

ggml_type ggml_type_of(DType dtype) {
  require_ggml();
  const std::uint32_t code = ggml_code_of(dtype).value_or(GGML_TYPE_COUNT);
  if (code >= GGML_TYPE_COUNT) fail(Failure::helper, "this build's ggml is too old for {}", name_of(dtype));
  return static_cast<ggml_type>(code);
}

}  // namespace

bool has_ggml() { return loaded_ggml().fault.empty(); }

void require_ggml() {
  if (!has_ggml())
    fail(Failure::helper, "decoding GGUF's block types needs {}: {}", ggml_file, loaded_ggml().fault);
}

void ggml_decode(DType dtype, const std::byte* blocks, std::span<float> out) {
  const ggml_type type = ggml_type_of(dtype);
  loaded_ggml().traits(type)->to_float(blocks, out.data(), std::ssize(out));
}

}  // namespace weightport

#else

namespace weightport {

bool has_ggml() { return false; }

void require_ggml() {
  fail(Failure::helper,
       "decoding GGUF's block types needs ggml, and this weightport was built without it. The archive and "
       "the wheel have it, and so has a build by the conda route");
}

void ggml_decode(DType /*dtype*/, const std::byte* /*blocks*/, std::span<float> /*out*/) { require_ggml(); }

}  // namespace weightport

#endif
