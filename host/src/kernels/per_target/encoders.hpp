namespace weightport::HWY_NAMESPACE {

inline auto encoder_of(DType dtype) -> void (*)(const Floats* values, BlockWriter& out) {
  switch (dtype) {
    case DType::q4_0: return encode_centred<4>;
    case DType::q4_1: return encode_from_least<4>;
    case DType::q5_0: return encode_centred<5>;
    case DType::q5_1: return encode_from_least<5>;
    case DType::q8_0: return encode_q8_0;
    case DType::q2_k: return encode_q2_k;
    case DType::q3_k: return encode_q3_k;
    case DType::q4_k: return encode_with_offsets<4>;
    case DType::q5_k: return encode_with_offsets<5>;
    default: return encode_q6_k;
  }
}

inline bool encode(DType dtype, BlockValues weights, std::byte* out) {
  // A block's scales are F16. From this far beyond them, an encoder's own sums may overflow.
  constexpr float beyond_any_scale = 1e10F;
  return encode_in_lanes<super_block>(weights, block_of(dtype), beyond_any_scale, out, encoder_of(dtype));
}

inline bool encode_affine(Affine scheme, AffineResult result, BlockValues weights, std::byte* out) {
  // Far beyond any weight, and the quotients stay finite.
  constexpr float limit = 1e30F;
  return encode_in_lanes<Affine::largest_group>(weights, block_of(scheme, result), limit, out,
                                                [=](const Floats* values, BlockWriter& writer) HWY_ATTR {
                                                  encode_group(scheme, result, values, writer);
                                                });
}

}  // namespace weightport::HWY_NAMESPACE
