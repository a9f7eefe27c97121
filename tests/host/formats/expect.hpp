#pragma once

#include <gmock/gmock.h>

#include "host/formats/in_memory.hpp"
#include "host/formats/samples.hpp"
#include "support/refusal.hpp"

namespace weightport::test {

using Names = std::vector<std::string>;

inline Names names_in(const Weights& weights) {
  Names names;
  for (const Tensor& tensor : weights.tensors) names.push_back(tensor.name);
  return names;
}

// As "name:tensors".
inline Names left_out_of(const Weights& weights) {
  Names names;
  for (const LeftOut& item : weights.left_out)
    names.push_back(item.name + ":" + std::to_string(item.tensors));
  return names;
}

inline void expect_failure(const std::function<void()>& work, Failure kind, const std::string& words) {
  EXPECT_THAT(work, Refuses(kind, words));
}

// On opening, or on reading the values. The message must lead with the file's name.
inline void expect_refusal(const std::string& file, Failure kind, const std::string& words,
                           const std::string& select = "") {
  const std::function<void()> work = [&] {
    for (const Tensor& tensor : opened(file, select).tensors) values_of(tensor);
  };
  EXPECT_THAT(work, Refuses(kind, "sample: ", words));
}

}  // namespace weightport::test
