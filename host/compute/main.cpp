// weightport-compute: ATen's operators in a process of their own, since LibTorch is slow to load and
// clashes with another copy of itself. A wheel may start the helper of another release, so an operation's
// arguments never change.
//
//   weightport-compute resize bicubic|bilinear antialias|plain N C H W NEW_H NEW_W [SCALE_H SCALE_W]
//
// It reads the operand from standard input and writes the result to standard output, as row-major f32.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/upsample_bicubic2d.h>
#include <ATen/ops/upsample_bilinear2d.h>

#include <array>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

at::Tensor resize(const std::vector<std::string>& words) {
  const auto length = [&](std::size_t word) -> std::int64_t { return std::stoll(words[word]); };
  const at::Tensor input = at::empty({length(3), length(4), length(5), length(6)}, at::kFloat);
  if (std::fread(input.data_ptr(), 1, input.nbytes(), stdin) != input.nbytes()) {
    throw std::runtime_error("the operand was cut short");
  }
  const std::array size{length(7), length(8)};
  c10::optional<double> scale_h;
  c10::optional<double> scale_w;
  if (words.size() == 11) {
    scale_h = std::stod(words[9]);
    scale_w = std::stod(words[10]);
  }
  const bool antialias = words[2] == "antialias";
  if (words[1] == "bicubic") {
    return antialias ? at::_upsample_bicubic2d_aa(input, size, false, scale_h, scale_w)
                     : at::upsample_bicubic2d(input, size, false, scale_h, scale_w);
  }
  if (words[1] != "bilinear") throw std::runtime_error("unknown mode " + words[1]);
  return antialias ? at::_upsample_bilinear2d_aa(input, size, false, scale_h, scale_w)
                   : at::upsample_bilinear2d(input, size, false, scale_h, scale_w);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if ((words.size() != 9 && words.size() != 11) || words[0] != "resize") {
      throw std::runtime_error("unknown request; this program is started by weightport");
    }
    at::set_num_threads(1);
    const at::Tensor result = resize(words).contiguous();
    const bool written = std::fwrite(result.data_ptr(), 1, result.nbytes(), stdout) == result.nbytes();
    return written && std::fflush(stdout) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
