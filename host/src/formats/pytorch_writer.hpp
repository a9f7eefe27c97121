#pragma once

#include "formats/writer.hpp"

namespace weightport {

FileLayout lay_out_pytorch(const FileContents& contents);

}  // namespace weightport
