#pragma once

#include <string>

#include "base/storage.hpp"

namespace weightport {

// A file's bytes, with the name that messages give it.
struct Input {
  StoragePtr bytes;
  std::string name;
};

}  // namespace weightport
