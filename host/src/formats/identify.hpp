#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/bytes/input.hpp"
#include "formats/table.hpp"

namespace weightport {

class ZipArchive;

// A file whose format is to be told. What one format reads for that, the next does not read again.
class Probe {
 public:
  explicit Probe(Input input);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  const Input& input() const { return input_; }
  // The first two kilobytes.
  std::string_view head() const { return head_; }
  // 0x100 past the end of the head.
  unsigned byte_at(std::size_t offset) const;
  bool has_at(std::size_t offset, std::string_view magic) const;
  // From this offset, without a byte order mark or white space.
  std::string_view text_at(std::size_t offset) const;
  bool is_json() const;
  // Null unless it begins as a zip archive.
  ZipArchive* zip();

 private:
  Input input_;
  std::string head_;
  std::unique_ptr<ZipArchive> zip_;
};

// Null if it is of none. Errors name the file.
const Format* format_of(Probe& file);

// One file of any format, checked as Weights promises. Refuses a file of no format, saying what it is where
// that can be told. Errors name the file.
Weights read_input(Probe& file, const std::string& select);
Weights read_input(const Input& input, const std::string& select);

}  // namespace weightport
