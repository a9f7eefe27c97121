// One function a format. To add a format, write its function, and give it an extension in writer.cpp.
#pragma once

#include "formats/writer.hpp"

namespace weightport {

FileLayout lay_out_safetensors(const FileContents& contents);
FileLayout lay_out_pytorch(const FileContents& contents);
FileLayout lay_out_msgpack(const FileContents& contents);
FileLayout lay_out_npz(const FileContents& contents);

}  // namespace weightport
