#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace weightport {

// A value that its new type cannot hold. The engine knows only the input that it came from; the job can
// tell which outputs to spare.
class Overflow : public Error {
 public:
  // `complaint` follows the tensor's name.
  Overflow(std::string_view tensor, std::string_view complaint)
      : Error(Failure::misfit,
              text_of("{} {}", tensor.empty() ? "a computed tensor" : quote(tensor), complaint)),
        tensor_(std::make_shared<const std::string>(tensor)) {}

  const std::string& tensor() const { return *tensor_; }

 private:
  std::shared_ptr<const std::string> tensor_;  // so that a copy cannot throw
};

}  // namespace weightport
