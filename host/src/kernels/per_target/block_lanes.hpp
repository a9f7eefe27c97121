// An encoder's sums cannot be vectorised along a block without changing their order, and so its bytes. But
// blocks are independent. Each lane therefore takes a block of its own, and does the scalar arithmetic in the
// scalar order: vector i holds value i of every block.
namespace weightport::HWY_NAMESPACE {

// Reads a block of `length` values into each lane. Returns whether no magnitude passes `limit`.
template <bool IsBf16>
bool read_blocks(const std::byte* blocks, std::size_t length, float limit, Floats* values) {
  const std::size_t words = IsBf16 ? length / 2 : length;
  Ints largest = ints(0);
  for (std::size_t first = 0; first < words; first += lanes) {
    std::array<Ints, lanes> square;
#pragma GCC unroll 16
    for (std::size_t lane = 0; lane < lanes; ++lane)
      square[lane] = LoadU(int_tag, reinterpret_cast<const std::int32_t*>(blocks) + (lane * words) + first);
    transpose_square(int_tag, square);
#pragma GCC unroll 16
    for (std::size_t i = 0; i < lanes; ++i) {
      const Floats value = from_bits(IsBf16 ? hn::ShiftLeft<16>(square[i]) : square[i]);
      *values++ = value;
      largest = Max(largest, magnitude_bits(value));
      if constexpr (IsBf16) {
        *values++ = from_bits(square[i] & ints(~0xffff));
        largest = Max(largest, square[i] & ints(0x7fff'0000));
      }
    }
  }
  return AllFalse(int_tag, largest > bits_of(floats(limit)));
}

// A scale as F16, rounded to even.
struct Half {
  Ints bits;
  Floats value;
};

HWY_INLINE Half half_of(Floats exact) {
  const Floats power = Max(from_bits(bits_of(exact) & ints(infinite_bits)), floats(0x1p-14F));
  // The last place of this is that of the result.
  const Floats rounder = power * floats(0x1p13F);
  const Floats sum = Abs(exact) + rounder;
  const Ints exponent = hn::ShiftRight<13>(bits_of(power) - bits_of(floats(0x1p-14F)));
  const Ints sign = hn::ShiftRight<16>(bits_of(exact)) & ints(0x8000);
  return {sign | (exponent + (bits_of(sum) - bits_of(rounder))), CopySign(sum - rounder, exact)};
}

// Appends each lane's fields to its own block.
class BlockWriter {
 public:
  BlockWriter(std::byte* blocks, std::size_t block_bytes) : next_(blocks), block_bytes_(block_bytes) {}

  bool has_overflowed() const { return has_overflowed_; }

  HWY_INLINE void put(const Half& half) {
    has_overflowed_ |= !AllTrue(float_tag, Abs(half.value) <= floats(65504));
    put_low_bytes<2>(half.bits);
  }

  HWY_INLINE void put(Ints word) { put_low_bytes<4>(word); }

  void put(std::span<const Ints> words) {
    for (; words.size() >= 4; words = words.subspan(4)) {
      std::array<std::int32_t, 4 * lanes> by_lane;
      StoreInterleaved4(words[0], words[1], words[2], words[3], int_tag, by_lane.data());
      scatter<16, 4>(by_lane.data());
    }
    for (const Ints& word : words) put(word);
  }

 private:
  template <std::size_t Bytes>
  HWY_INLINE void put_low_bytes(Ints word) {
    std::array<std::int32_t, lanes> by_lane;
    StoreU(word, int_tag, by_lane.data());
    scatter<Bytes, 1>(by_lane.data());
  }

  template <std::size_t Bytes, std::size_t Words>
  HWY_INLINE void scatter(const std::int32_t* by_lane) {
    std::byte* place = next_;
    next_ += Bytes;
    const std::size_t step = block_bytes_;
    for (std::size_t lane = 0; lane < lanes; ++lane, place += step)
      std::memcpy(place, by_lane + (lane * Words), Bytes);
  }

  std::byte* next_;
  std::size_t block_bytes_;
  bool has_overflowed_ = false;
};

// Calls encode(values, writer) for as many blocks at a time as there are lanes.
template <std::size_t LongestBlock, class Encode>
bool encode_in_lanes(BlockValues weights, Block block, float limit, std::byte* out, const Encode& encode) {
  const auto read = weights.dtype == DType::bf16 ? read_blocks<true> : read_blocks<false>;
  const std::size_t block_in = block.elements * element_size(weights.dtype);
  const auto encode_batch = [&](const std::byte* from, std::byte* to) HWY_ATTR {
    std::array<Floats, LongestBlock> values;
    if (!read(from, block.elements, limit, values.data())) return false;
    BlockWriter writer(to, block.bytes);
    encode(values.data(), writer);
    return !writer.has_overflowed();
  };
  std::span<const std::byte> rest = weights.bytes;
  for (; rest.size() >= lanes * block_in; rest = rest.subspan(lanes * block_in), out += lanes * block.bytes) {
    if (!encode_batch(rest.data(), out)) return false;
  }
  if (rest.empty()) return true;
  std::vector<std::byte> padded(lanes * (block_in + block.bytes));
  std::memcpy(padded.data(), rest.data(), rest.size());
  std::byte* made = padded.data() + (lanes * block_in);
  if (!encode_batch(padded.data(), made)) return false;
  std::memcpy(out, made, rest.size() / block_in * block.bytes);
  return true;
}

// Codes of one byte each, four in a word.
template <std::size_t Count>
using Codes = std::array<Ints, Count / 4>;

// code_at(i) is from 0 to 255.
template <std::size_t Count, class CodeAt>
HWY_INLINE Codes<Count> codes_from(const CodeAt& code_at) {
  Codes<Count> codes;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < Count; i += 4) {
    codes[i / 4] = code_at(i) | hn::ShiftLeft<8>(code_at(i + 1)) | hn::ShiftLeft<16>(code_at(i + 2)) |
                   hn::ShiftLeft<24>(code_at(i + 3));
  }
  return codes;
}

HWY_INLINE Ints in_each_byte(int value) { return ints(value * 0x0101'0101); }

// Writes `Bits` bits of each code, from bit `From` on. The codes that share a byte lie `Apart` apart.
template <int Bits, int From, std::size_t Apart, std::size_t Words>
void put_bits(const std::array<Ints, Words>& codes, BlockWriter& out) {
  constexpr std::size_t in_byte = 8 / Bits;
  constexpr std::size_t run = Apart / 4;
  std::array<Ints, Words / in_byte> words;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < words.size(); ++i) {
    const Ints* first = &codes[(i / run * run * in_byte) + (i % run)];
    Ints word = ints(0);
    for (std::size_t k = in_byte; k-- > 0;)
      word =
          hn::ShiftLeft<Bits>(word) | (hn::ShiftRight<From>(first[k * run]) & in_each_byte((1 << Bits) - 1));
    words[i] = word;
  }
  out.put(words);
}

// The first of the values with the largest magnitude, or 0.
HWY_INLINE Floats extreme_of(const Floats* values, std::size_t count) {
  Floats extreme = floats(0);
  Floats largest = floats(0);
  for (std::size_t i = 0; i < count; ++i) {
    extreme = IfThenElse(Abs(values[i]) > largest, values[i], extreme);
    largest = Max(largest, Abs(values[i]));
  }
  return extreme;
}

struct Range {
  Floats least, most;
};

// Of equal values it takes the first, since the sign of a zero is stored.
HWY_INLINE Range range_of(const Floats* values, std::size_t count) {
  Range range{values[0], values[0]};
  for (std::size_t i = 1; i < count; ++i) {
    range.least = IfThenElse(values[i] < range.least, values[i], range.least);
    range.most = IfThenElse(values[i] > range.most, values[i], range.most);
  }
  return range;
}

// Adding this to a magnitude below 2^22 leaves no fraction, and rounds to even.
constexpr float whole_rounder = 0x1.8p23F;

HWY_INLINE Floats rounded(Floats values) { return (values + floats(whole_rounder)) - floats(whole_rounder); }
HWY_INLINE Ints rounded_ints(Floats values) {
  return bits_of(values + floats(whole_rounder)) - bits_of(floats(whole_rounder));
}
HWY_INLINE Floats clamped(Floats values, float least, float most) {
  return Min(Max(values, floats(least)), floats(most));
}

}  // namespace weightport::HWY_NAMESPACE
