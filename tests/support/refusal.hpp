#pragma once

#include <gmock/gmock.h>

#include <weightport/error.hpp>

namespace weightport::test {

// Matches a function that throws an Error of this kind, with all of these words in its message.
template <class... Words>
auto Refuses(Failure kind, const Words&... words) {
  return testing::Throws<Error>(testing::AllOf(
      testing::Property(&Error::kind, kind), testing::Property(&Error::what, testing::HasSubstr(words))...));
}

}  // namespace weightport::test
