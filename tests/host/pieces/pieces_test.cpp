#include "formats/pieces/pieces.hpp"

#include <gmock/gmock.h>

#include <random>

#include "base/crc.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/zip/passing_crc.hpp"
#include "support/refusal.hpp"

namespace weightport {
namespace {

using test::Refuses;

std::string counting(std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

// A box of a matrix of bytes.
TensorPiece piece_of(const StoragePtr& matrix, std::int64_t width, const Shape& start, const Shape& size) {
  return {start,
          {{.dtype = DType::u8, .shape = size},
           {width, 1},
           matrix,
           static_cast<std::uint64_t>((start[0] * width) + start[1])}};
}

std::string bytes_in(const Tensor& tensor) {
  std::string bytes(byte_size(tensor), '\0');
  tensor.storage->read_at(tensor.offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

TEST(Pieces, AreAcceptedExactlyWhereEachElementIsInOne) {
  constexpr std::int64_t side = 6;
  const std::string values = counting(side * side);
  const StoragePtr matrix = storage_holding(values);
  std::mt19937 random(1);
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); };
  int accepted = 0;
  for (int round = 0; round < 400; ++round) {
    std::vector<int> holders(side * side);
    std::vector<TensorPiece> pieces;
    // A few boxes are placed blindly, and the others only where there is room.
    for (int attempt = 0; attempt < 600; ++attempt) {
      const Shape start{below(side), below(side)};
      const Shape size{1 + below(std::min<std::int64_t>(3, side - start[0])),
                       1 + below(std::min<std::int64_t>(3, side - start[1]))};
      std::vector<int> with = holders;
      bool has_room = true;
      for (std::int64_t i = 0; i < size[0] * size[1]; ++i)
        has_room &= ++with[((start[0] + (i / size[1])) * side) + start[1] + (i % size[1])] == 1;
      if (!has_room && below(2000) != 0) continue;
      holders = std::move(with);
      pieces.push_back(piece_of(matrix, side, start, size));
    }
    const std::function<void()> join = [&] {
      EXPECT_EQ(bytes_in(tensor_of_pieces(DType::u8, {side, side}, pieces)), values);
    };
    if (std::ranges::count(holders, 1) == side * side) {
      join();
      ++accepted;
    } else {
      EXPECT_THAT(join, Refuses(Failure::damaged, "its pieces"));
    }
  }
  EXPECT_THAT(accepted, testing::AllOf(testing::Gt(40), testing::Lt(360)));
}

TEST(Pieces, MayBeManyOnBothAxes) {
  constexpr std::int64_t side = 150;
  const std::string values = counting(side * side);
  const StoragePtr matrix = storage_holding(values);
  std::vector<TensorPiece> pieces;
  pieces.reserve(side * side);
  for (std::int64_t i = side * side; i-- > 0;)
    pieces.push_back(piece_of(matrix, side, {i / side, i % side}, {1, 1}));
  EXPECT_EQ(bytes_in(tensor_of_pieces(DType::u8, {side, side}, std::move(pieces))), values);
}

TEST(PassingCrc, ReadsOnlyWhatDidNotPass) {
  constexpr std::size_t unit = 20'000;
  const std::string record = counting(10 * unit);
  const auto bytes = std::as_bytes(std::span(record));
  PassingCrc crc;
  // Out of order, twice, and across what has passed.
  for (const std::size_t at :
       {6 * unit, 2 * unit, 4 * unit, 3 * unit, 0 * unit, 2 * unit, (6 * unit) + 1, 9 * unit})
    crc.add(at, bytes.subspan(at, unit), bytes.size());
  std::size_t read = 0;
  const auto read_at = [&](std::uint64_t offset, std::span<std::byte> out) {
    std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
    read += out.size();
  };
  EXPECT_EQ(crc.complete(bytes.size(), read_at), crc_of(bytes));
  EXPECT_EQ(read, 4 * unit);
}

}  // namespace
}  // namespace weightport
