// These are for ThreadSanitizer above all: ./dev sanitize thread.
#include <gmock/gmock.h>

#include <latch>
#include <thread>

#include "embedding/sample.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace weightport::test {
namespace {

constexpr int thread_count = 8;

void on_eight_threads(const std::function<void(int)>& work) {
  std::latch start(thread_count);
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int number = 0; number < thread_count; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(number));
    });
  }
}

std::vector<float> read_key_weight(const Conversion& conversion, std::size_t count) {
  std::vector<float> values(count);
  conversion.read(key_weight, std::as_writable_bytes(std::span(values)));
  return values;
}

struct Threads : testing::Test {
  // A zip file, so that its checksums are shared too.
  Threads() { host.plan(checkpoint_of(sample), {.target = "as-is"}).write(input); }

  // At 3 MB, each conversion also starts threads of its own.
  const Sample sample = dinov2_sample(256);
  const std::vector<float> expected = key_weight_of(sample);
  const Request request{.target = "transformers"};
  const Host host;
  const Scratch scratch;
  const std::string input = scratch / "input.pth";
};

TEST_F(Threads, ConvertAtOnceThroughOneHost) {
  const std::vector<std::string> extensions{".safetensors", ".pth", ".npz", ".msgpack"};
  const auto output = [&](int number) { return scratch / (std::to_string(number) + extensions[number % 4]); };
  on_eight_threads([&](int number) { host.convert(input, output(number), request, {.threads = 2}); });

  for (int number = 0; number < 4; ++number) {
    const Conversion written = host.plan(Checkpoint::open(output(number)), {.target = "as-is"});
    EXPECT_TRUE(read_key_weight(written, expected.size()) == expected) << output(number);
    EXPECT_TRUE(contents_of(output(number)) == contents_of(output(number + 4))) << output(number);
  }
}

TEST_F(Threads, ShareOneCheckpointAndOneConversion) {
  const Checkpoint checkpoint = Checkpoint::open(input);
  const Conversion shared = host.plan(checkpoint, request);
  on_eight_threads([&](int number) {
    EXPECT_EQ(host.detect(checkpoint).family, "dinov2");
    EXPECT_TRUE(read_key_weight(shared, expected.size()) == expected);
    const Conversion halved = host.plan(checkpoint, {.dtype = DType::f16});
    const Conversion& conversion = number % 2 == 0 ? shared : halved;
    const auto output = scratch / (std::to_string(number) + ".safetensors");
    conversion.write(output);
    EXPECT_TRUE(conversion.verify(Checkpoint::open(output)).same);
  });
}

TEST_F(Threads, OneThatIsCancelledStopsNoOther) {
  const Conversion shared = host.plan(Checkpoint::open(input), request);
  on_eight_threads([&](int number) {
    const bool carries_on = number % 2 == 0;
    const auto monitor = [&, caller = std::this_thread::get_id()](const Progress& progress) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      return carries_on || progress.done == 0;
    };
    const auto output = scratch / (std::to_string(number) + ".safetensors");
    const auto write = [&] { shared.write(output, {.threads = 2, .monitor = monitor}); };
    if (carries_on) {
      write();
    } else {
      EXPECT_THAT(write, Refuses(Failure::cancelled));
    }
    EXPECT_EQ(std::filesystem::exists(output), carries_on);
  });
}

}  // namespace
}  // namespace weightport::test
