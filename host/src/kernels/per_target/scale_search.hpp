// How ggml's k-quants fit a sub-block, without an importance matrix. Each product and sum is rounded where
// ggml rounds it, so none may be regrouped or fused. Codes are whole floats, from 0 up.
namespace weightport::HWY_NAMESPACE {

// A sub-block with no magnitude as large as this counts as zeros.
constexpr float negligible = 1e-15F;

// ggml rounds by reading the mantissa of a sum, so a large or infinite value wraps around.
HWY_INLINE Floats wrapped(Floats values) {
  const Ints sum = bits_of(values + floats(whole_rounder));
  return from_bits(OrAnd(bits_of(floats(0x1p23F)), sum, ints(0x7f'ffff))) - floats(whole_rounder);
}

// A value is about code * scale - drop.
struct Fit {
  Floats scale, drop;
};

struct OffsetSearch {
  std::size_t length;
  float top_code;
  float first_stretch;  // of the range, in codes. Each trial adds a tenth
  int trials;
  bool by_squares;  // or by magnitudes
};

// A sub-block of Q2_K, Q4_K or Q5_K. Each trial takes codes from a stretch of the range, and fits a line to
// them.
template <OffsetSearch Search>
class OffsetFitter {
 public:
  HWY_INLINE void start(const Floats* values, Floats* codes) {
    values_ = values;
    codes_ = codes;
    weigh();
    const Range range = range_of(values, length);
    most_ = range.most;
    const Floats least = Min(range.least, floats(0));
    is_flat_ = most_ == least;
    const Floats factor = IfThenZeroElse(is_flat_, floats(Search.top_code) / (most_ - least));
    best_ = {least, factor, IfThenZeroElse(is_flat_, floats(1) / factor), least};
    make_best_codes();
    best_error_ = error_of(best_);
  }

  HWY_INLINE void try_stretch(float stretch) {
    const Floats origin = best_.intercept;
    const Floats factor = floats(stretch + Search.top_code) / (most_ - origin);
    const Floats* values = values_;
    Floats* codes = codes_;
    Floats sum_wc = floats(0);
    Floats sum_wcc = floats(0);
    Floats sum_wcx = floats(0);
#pragma GCC unroll 2
    for (std::size_t i = 0; i < length; ++i) {
      const Floats value = values[i];
      const Floats code = code_of(value, origin, factor);
      const Floats weighted = weights_[i] * code;
      codes[i] = code;
      sum_wc += weighted;
      sum_wcc += weighted * code;
      sum_wcx += weighted * value;
    }
    determinant_ = (sum_w_ * sum_wcc) - (sum_wc * sum_wc);
    const Floats intercept = ((sum_wcc * sum_wx_) - (sum_wc * sum_wcx)) / determinant_;
    // A block cannot store a positive one, so that line goes through zero.
    const Mask is_positive = intercept > floats(0);
    const Floats slope = IfThenElse(is_positive, sum_wcx, (sum_w_ * sum_wcx) - (sum_wx_ * sum_wc)) /
                         IfThenElse(is_positive, sum_wcc, determinant_);
    trial_ = {origin, factor, slope, IfThenZeroElse(is_positive, intercept)};
  }

  HWY_INLINE void keep_if_better() {
    const Floats error = error_of(trial_);
    const Mask is_better = AndNot(is_flat_, And(determinant_ > floats(0), error < best_error_));
    best_error_ = IfThenElse(is_better, error, best_error_);
    best_.origin = IfThenElse(is_better, trial_.origin, best_.origin);
    best_.factor = IfThenElse(is_better, trial_.factor, best_.factor);
    best_.slope = IfThenElse(is_better, trial_.slope, best_.slope);
    best_.intercept = IfThenElse(is_better, trial_.intercept, best_.intercept);
  }

  HWY_INLINE Fit finish() {
    make_best_codes();
    return {best_.slope, Neg(best_.intercept)};
  }

 private:
  static constexpr std::size_t length = Search.length;

  // The first two give the codes, and the others the line through them.
  struct Trial {
    Floats origin, factor, slope, intercept;
  };

  HWY_INLINE static Floats code_of(Floats value, Floats origin, Floats factor) {
    return clamped(wrapped(factor * (value - origin)), 0, Search.top_code);
  }

  HWY_INLINE void weigh() {
    Floats base = floats(0);
    if constexpr (Search.by_squares) {
      for (std::size_t i = 0; i < length; ++i) base += values_[i] * values_[i];
      base = Sqrt(base / floats(length));
    }
    Floats sum_w = floats(0);
    Floats sum_wx = floats(0);
#pragma GCC unroll 1
    for (std::size_t i = 0; i < length; ++i) {
      weights_[i] = base + Abs(values_[i]);
      sum_w += weights_[i];
      sum_wx += weights_[i] * values_[i];
    }
    sum_w_ = sum_w;
    sum_wx_ = sum_wx;
  }

  HWY_INLINE void make_best_codes() {
#pragma GCC unroll 1
    for (std::size_t i = 0; i < length; ++i) codes_[i] = code_of(values_[i], best_.origin, best_.factor);
  }

  HWY_INLINE Floats error_of(const Trial& trial) const {
    Floats sum = floats(0);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < length; ++i) {
      const Floats miss = ((trial.slope * codes_[i]) + trial.intercept) - values_[i];
      sum += weights_[i] * (Search.by_squares ? miss * miss : Abs(miss));
    }
    return sum;
  }

  std::array<Floats, length> weights_;
  Floats sum_w_, sum_wx_, most_, determinant_, best_error_;
  Trial trial_, best_;
  Mask is_flat_;
  const Floats* values_;
  Floats* codes_;
};

// Each step of a trial waits for the divisions of the one before, so several sub-blocks take turns.
template <OffsetSearch Search>
void fit_with_offsets(const Floats* values, Floats* codes, std::span<Fit> fits) {
  constexpr std::size_t together = 128 / Search.length;
  std::array<OffsetFitter<Search>, together> fitters;
  for (std::size_t first = 0; first < fits.size(); first += together) {
#pragma GCC unroll 1
    for (std::size_t j = 0; j < together; ++j)
      fitters[j].start(values + ((first + j) * Search.length), codes + ((first + j) * Search.length));
#pragma GCC unroll 1
    for (int trial = 0; trial < Search.trials; ++trial) {
      const float stretch = Search.first_stretch + (0.1F * static_cast<float>(trial));
#pragma GCC unroll 1
      for (std::size_t j = 0; j < together; ++j) fitters[j].try_stretch(stretch);
#pragma GCC unroll 1
      for (std::size_t j = 0; j < together; ++j) fitters[j].keep_if_better();
    }
#pragma GCC unroll 1
    for (std::size_t j = 0; j < together; ++j) fits[first + j] = fitters[j].finish();
  }
}

constexpr std::size_t centred_length = 16;

// Which ends of the codes' range a value may pass, and so needs clamping to.
enum class Passes { neither_end, top, both_ends };

// A sub-block of Q3_K or Q6_K, whose codes lie around `Middle`. Each value is weighted by its square.
template <int Middle>
struct Centred {
  // With w = x * x, the sums of w * x * level and of w * level * level.
  struct Sums {
    Floats wxl, wll;
  };

  HWY_INLINE void start(const Floats* first) {
    values = first;
    extreme = extreme_of(first, centred_length);
    for (std::size_t i = 0; i < centred_length; ++i) {
      squares[i] = values[i] * values[i];
      cubes[i] = squares[i] * values[i];
    }
  }

  // A level is a code less the middle.
  template <Passes Ends = Passes::both_ends>
  HWY_INLINE Floats level_at(std::size_t i, Floats factor) const {
    const Floats level = rounded(factor * values[i]);
    if constexpr (Ends == Passes::neither_end) return level;
    return Ends == Passes::top ? Min(level, floats(Middle - 1)) : clamped(level, -Middle, Middle - 1);
  }

  template <Passes Ends = Passes::both_ends>
  HWY_INLINE Sums sums_for(Floats factor) const {
    Sums sums{floats(0), floats(0)};
#pragma GCC unroll 4
    for (std::size_t i = 0; i < centred_length; ++i) {
      const Floats level = level_at<Ends>(i, factor);
      sums.wxl += cubes[i] * level;
      sums.wll += squares[i] * level * level;
    }
    return sums;
  }

  HWY_INLINE Floats unless_zeros(Floats result) const {
    return IfThenZeroElse(Abs(extreme) < floats(negligible), result);
  }

  const Floats* values;
  Floats extreme;
  std::array<Floats, centred_length> squares;
  std::array<Floats, centred_length> cubes;
};

// For Q6_K. Each trial puts the extreme value a tenth of a code further out.
inline void fit_by_stretching(const Floats* values, Floats* codes, std::span<Floats> scales) {
  constexpr int middle = 32;
  constexpr std::array<float, 19> tenths{0, -9, -8, -7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  Centred<middle> block;
  for (Floats& scale : scales) {
    block.start(values);
    // No trial depends on another, so none waits for a division.
    std::array<Floats, tenths.size()> factors;
    std::array<Centred<middle>::Sums, tenths.size()> trials;
#pragma GCC unroll 1
    for (std::size_t k = 0; k < tenths.size(); ++k)
      factors[k] = floats(-(middle + (0.1F * tenths[k]))) / block.extreme;
#pragma GCC unroll 1
    for (std::size_t k = 0; k < tenths.size(); ++k) {
      trials[k] = tenths[k] < -5  ? block.sums_for<Passes::neither_end>(factors[k])
                  : tenths[k] < 5 ? block.sums_for<Passes::top>(factors[k])
                                  : block.sums_for<Passes::both_ends>(factors[k]);
    }
    Floats best_factor = factors[0];
    Floats best_scale = IfThenZeroElse(trials[0].wll == floats(0), trials[0].wxl / trials[0].wll);
    Floats best_gain = best_scale * trials[0].wxl;
#pragma GCC unroll 1
    for (std::size_t k = 1; k < tenths.size(); ++k) {
      const auto& [wxl, wll] = trials[k];
      const Mask is_better = And(wll > floats(0), wxl * wxl > best_gain * wll);
      const Floats slope = wxl / wll;
      best_factor = IfThenElse(is_better, factors[k], best_factor);
      best_scale = IfThenElse(is_better, slope, best_scale);
      best_gain = IfThenElse(is_better, slope * wxl, best_gain);
    }
#pragma GCC unroll 1
    for (std::size_t i = 0; i < centred_length; ++i)
      *codes++ = block.unless_zeros(block.level_at(i, best_factor) + floats(middle));
    scale = block.unless_zeros(best_scale);
    values += centred_length;
  }
}

// A sub-block of Q3_K. Each code in turn moves to where the others would have it, if that fits better.
class CodeMover {
 public:
  HWY_INLINE void start(const Floats* values) {
    block_.start(values);
    const Floats factor = floats(-middle) / block_.extreme;
    sums_ = block_.sums_for(factor);
#pragma GCC unroll 1
    for (std::size_t i = 0; i < centred_length; ++i) levels_[i] = block_.level_at(i, factor);
  }

  // Returns the lanes in which it moved.
  HWY_INLINE Mask move(std::size_t i) {
    const Floats others_wxl = sums_.wxl - (block_.cubes[i] * levels_[i]);
    const Floats others_wll = sums_.wll - (block_.squares[i] * levels_[i] * levels_[i]);
    const Floats level = clamped(wrapped(block_.values[i] * others_wll / others_wxl), -middle, middle - 1);
    const Floats wxl = others_wxl + (block_.cubes[i] * level);
    const Floats wll = others_wll + (block_.squares[i] * level * level);
    const Mask is_new = AndNot(level == levels_[i], And(others_wxl > floats(0), wll > floats(0)));
    const Mask moves = And(is_new, wxl * wxl * sums_.wll > sums_.wxl * sums_.wxl * wll);
    levels_[i] = IfThenElse(moves, level, levels_[i]);
    sums_.wxl = IfThenElse(moves, wxl, sums_.wxl);
    sums_.wll = IfThenElse(moves, wll, sums_.wll);
    return moves;
  }

  // Returns the scale.
  HWY_INLINE Floats finish(Floats* codes) const {
    for (const Floats& level : levels_) *codes++ = block_.unless_zeros(level + floats(middle));
    return block_.unless_zeros(IfThenElseZero(sums_.wll > floats(0), sums_.wxl / sums_.wll));
  }

 private:
  static constexpr int middle = 4;

  Centred<middle> block_;
  Centred<middle>::Sums sums_;
  std::array<Floats, centred_length> levels_;
};

// Each move waits for the one before, so several sub-blocks take turns.
inline void fit_code_by_code(const Floats* values, Floats* codes, std::span<Floats> scales) {
  constexpr std::size_t together = 4;
  constexpr int most_passes = 5;
  std::array<CodeMover, together> movers;
  for (std::size_t first = 0; first < scales.size(); first += together) {
#pragma GCC unroll 1
    for (std::size_t j = 0; j < together; ++j) movers[j].start(values + ((first + j) * centred_length));
#pragma GCC unroll 1
    for (int pass = 0; pass < most_passes; ++pass) {
      // A sub-block that has settled stays as it is while the others go on.
      Mask moved = FirstN(float_tag, 0);
      for (std::size_t turn = 0; turn < together * centred_length; ++turn)
        moved = Or(moved, movers[turn % together].move(turn / together));
      if (AllFalse(float_tag, moved)) break;
    }
#pragma GCC unroll 1
    for (std::size_t j = 0; j < together; ++j)
      scales[first + j] = movers[j].finish(codes + ((first + j) * centred_length));
  }
}

}  // namespace weightport::HWY_NAMESPACE
