// One function a format. To add a format, write its reader, and teach identify() its first bytes.
// Messages leave out the file's name, which read_input adds.
#pragma once

#include <string>

#include "formats/bytes/input.hpp"
#include "formats/weights.hpp"

namespace weightport {

class ZipArchive;

// Formats that hold a tree, in which `select` chooses.
bool is_pytorch_zip(const ZipArchive& archive);
Weights read_pytorch_zip(ZipArchive& archive, const std::string& select);
Weights read_pytorch_legacy(const Input& input, const std::string& select);
Weights read_pickle(const Input& input, const std::string& select);
Weights read_msgpack(const Input& input, const std::string& select);

// Formats that hold a flat list.
Weights read_safetensors(const Input& input);
bool is_npz(const ZipArchive& archive);
Weights read_npz(ZipArchive& archive);

// One file of any of these formats, checked as Weights promises. Errors name the file.
Weights read_input(const Input& input, const std::string& select);
Weights read_file(std::shared_ptr<const InputFile> file, const std::string& select);

// A flat list has no subtree to select.
void refuse_selection(const std::string& select);

}  // namespace weightport
