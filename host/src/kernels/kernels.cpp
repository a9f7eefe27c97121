// Highway includes this file once for each target, and with it all of per_target/. One unit holds them all,
// since reading Highway's headers takes as long as compiling the loops.
#include "kernels/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

#include "kernels/element_hash.hpp"
#include "kernels/float_types.hpp"

// Each target costs build time. The loops keep vectors in arrays, which rules out SVE and RVV.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSSE3 | HWY_NEON | HWY_SCALAR))
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE
// Its assertions would need its library.
#define HWY_IS_DEBUG_BUILD 0
#define HWY_TARGET_INCLUDE "kernels/kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();

// clang-format off: each uses those above it
#include "kernels/per_target/vectors.hpp"
#include "kernels/per_target/transpose.hpp"
#include "kernels/per_target/cast.hpp"
#include "kernels/per_target/arithmetic.hpp"
#include "kernels/per_target/block_lanes.hpp"
#include "kernels/per_target/small_blocks.hpp"
#include "kernels/per_target/scale_search.hpp"
#include "kernels/per_target/super_blocks.hpp"
#include "kernels/per_target/encoders.hpp"
// clang-format on

namespace weightport::HWY_NAMESPACE {

constexpr Kernels kernels{
    HWY_STR(HWY_NAMESPACE), widen, narrow, all_finite, transpose, sum_hashes, combine, multiply, encode,
    encode_affine};

}  // namespace weightport::HWY_NAMESPACE

HWY_AFTER_NAMESPACE();

#if HWY_ONCE

namespace weightport {

// Highway's own dispatch is in its library, which would be loaded at every start, and would make the packages
// need a newer libgcc.
std::span<const Kernels> usable_kernels() {
  static const std::vector<Kernels> usable = [] {
    std::vector<Kernels> found;
#if HWY_ARCH_X86_64
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
      found.push_back(N_AVX3::kernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma"))
      found.push_back(N_AVX2::kernels);
    if (__builtin_cpu_supports("ssse3")) found.push_back(N_SSSE3::kernels);
#elif HWY_ARCH_ARM_A64 && (HWY_TARGETS & HWY_NEON)
    found.push_back(N_NEON::kernels);
#endif
    found.push_back(N_SCALAR::kernels);
    return found;
  }();
  return usable;
}

}  // namespace weightport

#endif
