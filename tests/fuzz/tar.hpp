#pragma once

#include <numeric>
#include <string>

#include "base/text.hpp"
#include "formats/bytes/framing.hpp"

namespace weightport::fuzz {

inline const std::string tar_end(1024, '\0');

inline void set_tar_checksum(std::string& file, std::size_t header) {
  file.replace(header + 148, 8, 8, ' ');
  const std::string_view block = std::string_view(file).substr(header, 512);
  const int sum = std::accumulate(block.begin(), block.end(), 0,
                                  [](int so_far, unsigned char byte) { return so_far + byte; });
  file.replace(header + 148, 6, text_of("{:06o}", sum));
}

inline std::string tar_member(const std::string& name, const std::string& bytes, char type = '0',
                              const std::string& target = "") {
  std::string header(512, '\0');
  header.replace(0, name.size(), name)
      .replace(124, 11, text_of("{:011o}", bytes.size()))
      .replace(157, target.size(), target)
      .replace(257, 7, "ustar  ");
  header[156] = type;
  set_tar_checksum(header, 0);
  return header + bytes + std::string(padding_after(bytes.size(), 512), '\0');
}

}  // namespace weightport::fuzz
