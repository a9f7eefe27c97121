#include "formats/bytes/spill.hpp"

#include <gmock/gmock.h>

#include "support/file_size_limit.hpp"
#include "support/refusal.hpp"

namespace weightport::test {
namespace {

TEST(Spill, AFileSizeLimitIsAnErrorAndNotASignal) {
  const std::vector<std::byte> bytes(10);
  const auto spill_twice = [&] {
    const FileSizeLimit limit(16);
    Spill first(bytes.size());
    Spill second(bytes.size());
    first.append(bytes);
    second.append(bytes);
  };
  EXPECT_THAT(spill_twice, Refuses(Failure::io, "decoded input", "File too large", "TMPDIR"));
  EXPECT_THAT(spill_twice, testing::ThrowsMessage<Error>(testing::Not(testing::HasSubstr("shard"))));
}

}  // namespace
}  // namespace weightport::test
