#include "arithmetic/contractions.hpp"

#include <algorithm>
#include <numeric>

#include "arithmetic/kept.hpp"
#include "engine/cast.hpp"

namespace weightport {
namespace {

// A result that is smaller than its operands is dear to make again, so operands cannot take its room.
constinit Allowance for_operands(std::int64_t{16} << 20);
constinit Allowance for_results(std::int64_t{8} << 20);

// As F32 they stay in a core's own cache.
constexpr std::int64_t terms_at_once = 64 << 10;
// A shorter run of a row is slow to read.
constexpr std::int64_t columns_at_once = 4096;

void require_finite(const std::byte* results, const Box& box, std::string_view name) {
  if (has_non_finite(DType::f32, {results, byte_size(DType::f32, box.size)}))
    fail_arithmetic(name, "it holds NaN or infinity, or a sum overflows");
}

// The terms are [..., length, width], and the sums [..., width].
void add_terms(std::span<const float> terms, std::int64_t length, std::int64_t width, double* sums) {
  for (const float* next = terms.data(); next != terms.data() + terms.size(); sums += width) {
    if (width == 1) {
      *sums = std::accumulate(next, next + length, *sums);
      next += length;
      continue;
    }
    for (std::int64_t row = 0; row < length; ++row, next += width) {
      for (std::int64_t column = 0; column < width; ++column) sums[column] += next[column];
    }
  }
}

void multiply_box(Kept& left, Kept& right, std::int64_t depth, const Box& box, float* out, Scratch& scratch,
                  const Kernels& kernels) {
  constexpr std::int64_t rows_at_once = terms_at_once / Panel::deepest;
  for (std::int64_t top = 0; top < box.size[0]; top += rows_at_once) {
    const std::int64_t rows = std::min(rows_at_once, box.size[0] - top);
    for (std::int64_t k = 0; k < depth; k += Panel::deepest) {
      const std::int64_t terms = std::min(Panel::deepest, depth - k);
      const StridedFloats a = left.read({{box.start[0] + top, k}, {rows, terms}}, scratch, 0);
      for (std::int64_t first = 0; first < box.size[1]; first += columns_at_once) {
        const std::int64_t columns = std::min(columns_at_once, box.size[1] - first);
        const StridedFloats b = right.read({{k, box.start[1] + first}, {terms, columns}}, scratch, 1);
        kernels.multiply({rows, terms, columns, a.first, a.strides[0], b.first, b.strides[0],
                          out + (top * box.size[1]) + first, box.size[1], k == 0});
      }
    }
  }
}

}  // namespace

Mosaic sums_along(const Mosaic& values, std::size_t axis) {
  auto fill = [terms = casted(values, DType::f32), axis](const Box& box, std::byte* out, Scratch& scratch) {
    const std::size_t count = element_count(box.size);
    auto* sums = reinterpret_cast<double*>(scratch.operands[1].with_room_for(count * sizeof(double)));
    std::fill_n(sums, count, 0);
    const Shape strides = row_major_strides(box.size);
    Box all_terms = box;
    all_terms.size[axis] = terms.shape[axis];
    for_each_part(all_terms, terms_at_once, [&](const Box& part) {
      std::int64_t first = 0;
      for (std::size_t other = 0; other < strides.size(); ++other)
        first += other == axis ? 0 : (part.start[other] - box.start[other]) * strides[other];
      add_terms(gather_floats(terms, part, scratch, 0), part.size[axis], row_major_strides(part.size)[axis],
                sums + first);
    });
    std::transform(sums, sums + count, floats_at(out), [](double sum) { return static_cast<float>(sum); });
    require_finite(out, box, name_in(terms));
  };
  Shape shape = values.shape;
  shape[axis] = 1;
  const std::int64_t side_by_side = std::min(row_major_strides(shape)[axis], columns_at_once);
  return kept_mosaic(computed_mosaic(DType::f32, shape, name_in(values), std::move(fill)),
                     std::max(terms_at_once / values.shape[axis], side_by_side), for_results);
}

Mosaic matrix_product(const Mosaic& left, const Mosaic& right, const Kernels& kernels) {
  const std::int64_t depth = left.shape[1];
  const std::string_view name = name_in(left).empty() ? name_in(right) : name_in(left);
  auto fill = [=, &kernels, a = std::make_shared<Kept>(left, terms_at_once, for_operands),
               b = std::make_shared<Kept>(right, terms_at_once, for_operands)](const Box& box, std::byte* out,
                                                                               Scratch& scratch) {
    multiply_box(*a, *b, depth, box, floats_at(out), scratch, kernels);
    require_finite(out, box, name);
  };
  const Shape shape{left.shape[0], right.shape[1]};
  Mosaic product = computed_mosaic(DType::f32, shape, name, std::move(fill));
  return depth > std::ranges::min(shape) ? kept_mosaic(product, terms_at_once, for_results) : product;
}

}  // namespace weightport
