#pragma once

#include "formats/zip/archive.hpp"

namespace weightport {

// The record's bytes, stored or deflated. Nothing is read yet.
StoragePtr open_zip_record(const std::shared_ptr<const Input>& archive, const ZipEntry& entry);

}  // namespace weightport
