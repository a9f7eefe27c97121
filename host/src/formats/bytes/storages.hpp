// Storages made of other storages. Each forwards check().
#pragma once

#include <string>
#include <vector>
#include <weightport/tensor.hpp>

#include "base/storage.hpp"

namespace weightport {

StoragePtr storage_holding(std::string bytes);

// The caller has checked that the range lies within `whole`.
StoragePtr range_of(StoragePtr whole, std::uint64_t offset, std::uint64_t size);

StoragePtr joined(std::vector<StoragePtr> pieces);

// These change each element of a storage that starts with a whole element.
StoragePtr byte_swapped(StoragePtr elements, DType dtype);
StoragePtr negated(StoragePtr elements, DType dtype);
StoragePtr conjugated(StoragePtr elements, DType dtype);

}  // namespace weightport
