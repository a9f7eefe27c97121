// For programs that link LibTorch themselves. It is all inline, so the host library links none.
#pragma once

#include <torch/nn/module.h>
#include <torch/version.h>

#include <set>
#include <sstream>
#include <string>
#include <vector>
#include <weightport/host.hpp>

namespace weightport {
namespace detail {

inline c10::ScalarType scalar_type_of(const TensorInfo& tensor) {
  using Type = c10::ScalarType;
  switch (tensor.dtype) {
    case DType::f64: return Type::Double;
    case DType::f32: return Type::Float;
    case DType::f16: return Type::Half;
    case DType::bf16: return Type::BFloat16;
    case DType::c64: return Type::ComplexFloat;
    case DType::i64: return Type::Long;
    case DType::i32: return Type::Int;
    case DType::i16: return Type::Short;
    case DType::i8: return Type::Char;
    case DType::u8: return Type::Byte;
    case DType::boolean: return Type::Bool;
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 203
    case DType::f8_e4m3: return Type::Float8_e4m3fn;
    case DType::f8_e5m2: return Type::Float8_e5m2;
    case DType::u64: return Type::UInt64;
    case DType::u32: return Type::UInt32;
    case DType::u16: return Type::UInt16;
    case DType::f8_e4m3fnuz: return Type::Float8_e4m3fnuz;
    case DType::f8_e5m2fnuz: return Type::Float8_e5m2fnuz;
#endif
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 207
    case DType::f8_e8m0: return Type::Float8_e8m0fnu;
#endif
    default: break;
  }
  throw Error(Failure::unsupported, "'" + printable(tensor.name) + "' is " +
                                        std::string(name_of(tensor.dtype)) + ", which this LibTorch lacks");
}

// What keeps the module's slots from taking exactly these tensors.
inline std::vector<std::string> misfits_of(const std::vector<TensorInfo>& tensors,
                                           const torch::OrderedDict<std::string, torch::Tensor>& slots) {
  std::vector<std::string> misfits;
  std::set<std::string> unfilled;
  for (const auto& slot : slots) unfilled.insert(slot.key());
  for (const TensorInfo& tensor : tensors) {
    unfilled.erase(tensor.name);
    const torch::Tensor* slot = slots.find(tensor.name);
    const c10::ScalarType type = scalar_type_of(tensor);
    std::ostringstream misfit;
    if (slot == nullptr) {
      misfit << "is not in the module";
    } else if (!slot->sizes().equals(tensor.shape)) {
      misfit << "has shape " << c10::IntArrayRef(tensor.shape) << ", but the module's has " << slot->sizes();
    } else if (type != slot->scalar_type() && !(c10::isFloatingType(type) && slot->is_floating_point())) {
      misfit << "is " << type << ", but the module's is " << slot->scalar_type();
    } else {
      continue;
    }
    misfits.push_back("'" + printable(tensor.name) + "' " + misfit.str());
  }
  for (const std::string& name : unfilled) misfits.push_back("'" + printable(name) + "' is missing");
  return misfits;
}

}  // namespace detail

// One of conversion.tensors(), on the CPU.
inline torch::Tensor read_torch_tensor(const Conversion& conversion, const TensorInfo& tensor,
                                       const Monitor& monitor = {}) {
  torch::Tensor result = at::empty(tensor.shape, at::TensorOptions().dtype(detail::scalar_type_of(tensor)));
  conversion.read(tensor.name, {static_cast<std::byte*>(result.data_ptr()), result.nbytes()}, monitor);
  return result;
}

// Every output tensor, on the CPU and in the plan's order.
inline torch::OrderedDict<std::string, torch::Tensor> read_torch_tensors(const Conversion& conversion,
                                                                         const Monitor& monitor = {}) {
  torch::OrderedDict<std::string, torch::Tensor> tensors;
  for (const TensorInfo& tensor : conversion.tensors()) {
    tensors.insert(tensor.name, read_torch_tensor(conversion, tensor, monitor));
  }
  return tensors;
}

// Fills the module's parameters and buffers, one at a time. Each keeps its device and its floating-point
// type, as with Python's load_state_dict. Unless names and shapes agree exactly, this throws Failure::misfit
// and changes nothing.
inline void load_into(torch::nn::Module& module, const Conversion& conversion, const Monitor& monitor = {}) {
  auto slots = module.named_parameters();
  slots.update(module.named_buffers());

  if (const auto misfits = detail::misfits_of(conversion.tensors(), slots); !misfits.empty()) {
    constexpr std::size_t shown = 8;
    std::string message = "the weights do not fit the module: " + misfits.front();
    for (std::size_t i = 1; i < misfits.size() && i < shown; ++i) message += "; " + misfits[i];
    if (misfits.size() > shown) message += "; and " + std::to_string(misfits.size() - shown) + " more";
    throw Error(Failure::misfit, message);
  }

  const at::NoGradGuard no_grad;
  for (const TensorInfo& tensor : conversion.tensors()) {
    slots[tensor.name].copy_(read_torch_tensor(conversion, tensor, monitor));
  }
}

}  // namespace weightport
