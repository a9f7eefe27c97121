// Like every file of this folder, this is part of kernels.cpp, which reads it once for each target.
namespace weightport::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> float_tag;
constexpr hn::ScalableTag<std::int32_t> int_tag;
constexpr std::size_t lanes = hn::MaxLanes(float_tag);

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<std::int32_t>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;

HWY_INLINE Floats floats(float value) { return Set(float_tag, value); }
HWY_INLINE Ints ints(std::int32_t value) { return Set(int_tag, value); }
HWY_INLINE Ints bits_of(Floats values) { return BitCast(int_tag, values); }
HWY_INLINE Floats from_bits(Ints bits) { return BitCast(float_tag, bits); }

// Magnitudes are in the order of their bits: finite, infinite, NaN.
constexpr std::int32_t infinite_bits = 0x7f80'0000;
HWY_INLINE Ints magnitude_bits(Floats values) { return bits_of(values) & ints(0x7fff'ffff); }

}  // namespace weightport::HWY_NAMESPACE
