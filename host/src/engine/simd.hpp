// A loop is written once, as an always-inline template, and compiled for each set of vector instructions
// inside a function with one of these attributes. The results do not depend on which one runs.
#pragma once

#ifdef __x86_64__
#define WEIGHTPORT_AVX2 __attribute__((target("avx2")))
#define WEIGHTPORT_AVX512 __attribute__((target("avx512f,avx512bw,avx512vl")))
#else
#define WEIGHTPORT_AVX2
#define WEIGHTPORT_AVX512
#endif

namespace weightport {

enum class Simd { baseline, avx2, avx512 };

inline Simd best_simd() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) return Simd::avx512;
  if (__builtin_cpu_supports("avx2")) return Simd::avx2;
#endif
  return Simd::baseline;
}

}  // namespace weightport
