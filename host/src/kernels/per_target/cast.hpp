namespace weightport::HWY_NAMESPACE {

using float_types::F16;
using float_types::F32;

// No branch, so that the compiler vectorises it.
template <class From, class To>
[[gnu::flatten]] bool cast_each(const std::byte* __restrict in, std::byte* __restrict out,
                                std::size_t count) {
  unsigned found = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto after = To::from_float(From::to_float(float_types::load<typename From::Bits>(in, i)));
    found |= float_types::non_finite<To>(after);
    std::memcpy(out + (i * sizeof after), &after, sizeof after);
  }
  return found == 0;
}

// The processor's own conversions of F16. Highway's stand-ins for them round otherwise.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON

// NaN's payload is left to the plain loop, as are the last few values.
template <class From, class To>
bool cast_halves(const std::byte* in, std::byte* out, std::size_t count) {
  const hn::Rebind<hwy::float16_t, decltype(float_tag)> half_tag;
  const hn::RebindToUnsigned<decltype(half_tag)> bits_tag;
  constexpr bool widens = std::is_same_v<From, F16>;
  Ints largest = ints(0);
  std::size_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    Floats values;
    if constexpr (widens) {
      const auto halves = LoadU(bits_tag, reinterpret_cast<const std::uint16_t*>(in) + done);
      values = PromoteTo(float_tag, BitCast(half_tag, halves));
      StoreU(values, float_tag, reinterpret_cast<float*>(out) + done);
    } else {
      values = LoadU(float_tag, reinterpret_cast<const float*>(in) + done);
      StoreU(BitCast(bits_tag, DemoteTo(half_tag, values)), bits_tag,
             reinterpret_cast<std::uint16_t*>(out) + done);
    }
    largest = Max(largest, magnitude_bits(values));
  }
  constexpr float rounds_to_infinity = 65520;
  if (!AllTrue(int_tag, largest < bits_of(floats(rounds_to_infinity)))) done = 0;
  return cast_each<From, To>(in + (done * sizeof(typename From::Bits)),
                             out + (done * sizeof(typename To::Bits)), count - done);
}

#else

template <class From, class To>
bool cast_halves(const std::byte* in, std::byte* out, std::size_t count) {
  return cast_each<From, To>(in, out, count);
}

#endif

inline bool widen(DType from, const std::byte* in, std::byte* out, std::size_t count) {
  if (from == DType::f16) return cast_halves<F16, F32>(in, out, count);
  return float_types::with_type(from, []<class From>(From) { return &cast_each<From, F32>; })(in, out, count);
}

inline bool narrow(DType to, const std::byte* in, std::byte* out, std::size_t count) {
  if (to == DType::f16) return cast_halves<F32, F16>(in, out, count);
  return float_types::with_wide_type(to, []<class To>(To) { return &cast_each<F32, To>; })(in, out, count);
}

template <class Type>
[[gnu::flatten]] bool each_is_finite(std::span<const std::byte> values) {
  using Bits = typename Type::Bits;
  unsigned found = 0;
  for (std::size_t i = 0; i < values.size() / sizeof(Bits); ++i)
    found |= float_types::non_finite<Type>(float_types::load<Bits>(values.data(), i));
  return found == 0;
}

inline bool all_finite(DType dtype, std::span<const std::byte> values) {
  return float_types::with_type(dtype, []<class Type>(Type) { return &each_is_finite<Type>; })(values);
}

}  // namespace weightport::HWY_NAMESPACE
