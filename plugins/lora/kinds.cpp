#include "lora/kinds.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace lora {
namespace {

int64_t product_of(const Shape& shape, size_t first_axis = 0) {
  return std::accumulate(shape.begin() + static_cast<int64_t>(std::min(first_axis, shape.size())),
                         shape.end(), int64_t{1}, std::multiplies());
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

bool has_any(const Update& update, std::initializer_list<Role> roles) {
  return std::ranges::any_of(roles, [&](Role role) { return update.has(role); });
}

Tensor times(const Tensor& tensor, double factor) {
  if (!std::isfinite(static_cast<float>(factor)))
    refuse(quote(tensor.name()), " would be scaled by ", factor);
  return factor == 1 ? tensor : multiply(tensor, scalar(static_cast<float>(factor)));
}

// With a convolution's trailing axes as one.
Tensor as_matrix(const Tensor& tensor) {
  if (tensor.rank() < 2 || product_of(tensor.shape()) == 0)
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", but a matrix was expected");
  if (!tensor.dtype().starts_with('F') && tensor.dtype() != "BF16")
    refuse(quote(tensor.name()), " is ", tensor.dtype(), ", but floating-point numbers were expected");
  return reshape(tensor, {tensor.size(0), product_of(tensor.shape(), 1)});
}

// The scale goes into the left one, which is small.
Tensor product(const Tensor& left, const Tensor& right, double scale = 1) {
  const Tensor a = as_matrix(left);
  const Tensor b = as_matrix(right);
  if (a.size(1) != b.size(0)) {
    refuse(quote(left.name()), " has shape ", left.shape(), " and ", quote(right.name()), " has ",
           right.shape(), ", so they have no rank in common");
  }
  return matmul(times(a, scale), b);
}

double strength_of(const Update& update, const Tensor& down, Strengths& strengths) {
  const int64_t rank = as_matrix(down).size(0);
  return strengths.alpha_of(update, rank) / static_cast<double>(rank);
}

// [r, in, h, w], from a core [r, t, h, w] and a pointwise [t, in].
Tensor through_core(const Tensor& core, const Tensor& down) {
  if (core.rank() < 3) refuse(quote(core.name()), " has shape ", core.shape(), ", but a kernel was expected");
  const int64_t rank = as_matrix(core).size(0);
  const int64_t taps = product_of(core.shape(), 2);
  if (core.size(1) != as_matrix(down).size(0) || product_of(down.shape(), 2) != 1) {
    refuse(quote(core.name()), " has shape ", core.shape(), ", which does not follow ", quote(down.name()),
           " of shape ", down.shape());
  }
  const Tensor by_tap =
      reshape(permute(reshape(core, {rank, core.size(1), taps}), {0, 2, 1}), {rank * taps, -1});
  Shape shape = core.shape();
  shape[1] = down.size(1);
  return reshape(permute(reshape(product(by_tap, down), {rank, taps, -1}), {0, 2, 1}), shape);
}

// Each of these gives a matrix that lies as the weight does.
Tensor low_rank(const Update& update, const Weight& weight, Strengths& strengths, double scale) {
  const bool is_embedding = has_any(update, {Role::embedding_down, Role::embedding_up});
  const Tensor up = update.require(is_embedding ? Role::embedding_up : Role::up);
  Tensor down = update.require(is_embedding ? Role::embedding_down : Role::down);
  scale *= strength_of(update, down, strengths);
  if (const std::optional<Tensor> core = update.find(Role::mid)) down = through_core(*core, down);
  const Shape& shape = weight.tensor.shape();
  const auto kernel = [](const Shape& of) { return without_ones({of.begin() + 2, of.end()}); };
  if (down.rank() > 2 && shape.size() >= 2 && kernel(down.shape()) != kernel(shape))
    refuse(quote(down.name()), " has the kernel of shape ", down.shape(), ", but the base's weight is ",
           shape);
  if (weight.is_transposed) return product(transpose(as_matrix(down)), transpose(as_matrix(up)), scale);
  return product(up, down, scale);
}

Tensor hadamard(const Update& update, const Weight& weight, Strengths& strengths, double scale) {
  const Tensor down = update.require(Role::hada_w1_b);
  const Tensor first =
      product(update.require(Role::hada_w1_a), down, scale * strength_of(update, down, strengths));
  const Tensor second = product(update.require(Role::hada_w2_a), update.require(Role::hada_w2_b));
  if (first.shape() != second.shape()) {
    refuse(quote(first.name()), " and ", quote(second.name()), " give matrices of shapes ", first.shape(),
           " and ", second.shape());
  }
  const Tensor both = multiply(first, second);
  return weight.is_transposed ? transpose(both) : both;
}

Tensor kronecker(const Update& update, const Weight& weight, Strengths& strengths, double scale) {
  const auto factor = [&](Role whole, Role left, Role right) {
    if (!has_any(update, {left, right})) return as_matrix(update.require(whole));
    if (update.has(whole)) refuse(quote(update.require(whole).name()), " is also there as a product of two");
    return product(update.require(left), update.require(right));
  };
  Tensor first = factor(Role::lokr_w1, Role::lokr_w1_a, Role::lokr_w1_b);
  Tensor second = factor(Role::lokr_w2, Role::lokr_w2_a, Role::lokr_w2_b);
  // Where both are whole there is no rank, and alpha says nothing.
  if (const auto down = update.find(update.has(Role::lokr_w2_b) ? Role::lokr_w2_b : Role::lokr_w1_b))
    scale *= strength_of(update, *down, strengths);
  if (weight.is_transposed) {
    first = transpose(first);
    second = transpose(second);
  }
  int64_t count = 0;
  if (__builtin_mul_overflow(product_of(first.shape()), product_of(second.shape()), &count) ||
      count != product_of(weight.tensor.shape())) {
    refuse(quote(first.name()), " has factors of shapes ", first.shape(), " and ", second.shape(),
           ", but the base's weight is ", weight.tensor.shape());
  }
  return reshape(multiply(reshape(times(first, scale), {first.size(0), 1, first.size(1), 1}),
                          reshape(second, {1, second.size(0), 1, second.size(1)})),
                 {first.size(0) * second.size(0), -1});
}

struct Kind {
  std::vector<Role> roles;
  Tensor (*matrix)(const Update&, const Weight&, Strengths&, double scale);
};

const std::vector<Kind>& factored_kinds() {
  using enum Role;
  static const std::vector<Kind> kinds{
      {{down, up, mid, up_bias, embedding_down, embedding_up}, low_rank},
      {{hada_w1_a, hada_w1_b, hada_w2_a, hada_w2_b}, hadamard},
      {{lokr_w1, lokr_w1_a, lokr_w1_b, lokr_w2, lokr_w2_a, lokr_w2_b}, kronecker}};
  return kinds;
}

// A second kind's tensors are left unused, and so refused.
std::optional<Tensor> factored_delta(const Update& update, const Weight& weight, Strengths& strengths,
                                     double scale) {
  for (const Kind& kind : factored_kinds()) {
    if (std::ranges::none_of(kind.roles, [&](Role role) { return update.has(role); })) continue;
    const Tensor matrix = kind.matrix(update, weight, strengths, scale);
    const Shape& shape = weight.tensor.shape();
    if (shape.size() < 2 || matrix.shape() != Shape{shape[0], product_of(shape, 1)}) {
      refuse(quote(update.name()), " is for a matrix of shape ", matrix.shape(), ", but the base's ",
             quote(weight.tensor.name()), " is ", shape, ". Is it another model's adapter?");
    }
    return reshape(matrix, shape);
  }
  return std::nullopt;
}

// DoRA: the changed weight, with each output's or each input's length set to a trained magnitude.
Tensor with_magnitudes(const Update& update, const Weight& weight, const Tensor& delta) {
  const bool is_pefts = update.has(Role::magnitude);
  const Tensor magnitudes = update.require(is_pefts ? Role::magnitude : Role::dora_scale);
  const bool is_of_inputs =
      !is_pefts && magnitudes.rank() > 1 && magnitudes.size(0) == 1 && magnitudes.size(1) > 1;
  const size_t axis = is_of_inputs == weight.is_transposed ? 0 : 1;
  const Shape& shape = weight.tensor.shape();
  const Tensor changed = reshape(add(weight.tensor, delta), {shape[0], shape[1], product_of(shape, 2)});
  const Tensor squares = multiply(changed, changed);
  const Tensor sums =
      axis == 0 ? reshape(sum(reshape(squares, {shape[0], -1}), 1), {-1, 1, 1}) : sum(sum(squares, 0), 2);
  // A row of zeros stays one.
  constexpr float tiny = 1e-20F;
  return reshape(multiply(changed, divide(fitted(magnitudes, sums.shape()), add(sqrt(sums), scalar(tiny)))),
                 shape);
}

std::optional<Tensor> plus_difference(const std::optional<Tensor>& delta,
                                      const std::optional<Tensor>& difference, const Shape& shape,
                                      double scale) {
  if (!difference) return delta;
  const Tensor scaled = times(cast(fitted(*difference, shape), "F32"), scale);
  return delta ? add(*delta, scaled) : scaled;
}

}  // namespace

std::optional<Tensor> weight_delta(const Update& update, const Weight& weight, Strengths& strengths,
                                   double scale) {
  for (const Role core : {Role::hada_t1, Role::hada_t2, Role::lokr_t2}) {
    if (update.has(core))
      refuse(quote(update.require(core).name()), " is a Tucker core, with which no LoHa or LoKr is merged");
  }
  const bool is_dora = has_any(update, {Role::dora_scale, Role::magnitude});
  std::optional<Tensor> delta = factored_delta(update, weight, strengths, is_dora ? 1 : scale);
  if (!delta && (is_dora || !has_any(update, {Role::diff, Role::diff_b}))) update.require(Role::down);
  if (delta && is_dora)
    delta = times(add(with_magnitudes(update, weight, *delta), times(weight.tensor, -1)), scale);

  std::optional<Tensor> difference = update.find(Role::diff);
  if (difference && weight.is_transposed) difference = transpose(as_matrix(*difference));
  return plus_difference(delta, difference, weight.tensor.shape(), scale);
}

std::optional<Tensor> bias_delta(const Update& update, int64_t outputs, Strengths& strengths, double scale) {
  std::optional<Tensor> delta;
  if (update.has(Role::up_bias)) {
    delta = plus_difference({}, update.find(Role::up_bias), {outputs},
                            scale * strength_of(update, update.require(Role::down), strengths));
  }
  return plus_difference(delta, update.find(Role::diff_b), {outputs}, scale);
}

Tensor fitted(const Tensor& tensor, const Shape& shape) {
  if (without_ones(tensor.shape()) != without_ones(shape)) {
    refuse(quote(tensor.name()), " has shape ", tensor.shape(), ", but the base takes ", without_ones(shape),
           " there. Is it another model's adapter?");
  }
  return reshape(tensor, shape);
}

}  // namespace lora
