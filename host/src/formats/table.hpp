// The one table of formats. To add one, define its Format in a file of its own, and list it in table.cpp.
// Identification, the search of a folder, the choice of a writer, help and messages all follow from that.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/weights.hpp"
#include "formats/writer.hpp"

namespace weightport {

class Probe;
struct Place;

// A reader's messages leave out the file's name, which is added on the way out. `select` is as in
// OpenOptions.
struct Format {
  // In lower case, with the dot. Those that are not needed stay empty.
  using Extensions = std::array<std::string_view, 4>;

  std::string_view name;              // as `inspect` gives it
  Extensions extensions{};            // a folder is searched for these, and an output may have them
  Extensions read_only_extensions{};  // a folder is searched for these too

  // A format that is one file is told by its content.
  bool (*is_file)(Probe& file) = nullptr;
  Weights (*read_file)(Probe& file, const std::string& select) = nullptr;
  // The first of several splits may name the rest itself, with no index. This reader fills Weights::files.
  Weights (*read_splits)(const FileSource& folder, const FilePtr& file) = nullptr;
  // A format that is a folder is told by the sorted names of the files in it. Its reader fills
  // Weights::files.
  bool (*is_folder)(const FileSource& folder, std::span<const std::string> files) = nullptr;
  Weights (*read_folder)(const FileSource& folder, const std::string& select) = nullptr;
  // Where its trainers put it, in a folder that has no weights of its own; or "".
  std::string (*find_subfolder)(const FileSource& folder) = nullptr;
  // By its name alone, whether a file is one of such a folder's, or what its trainer saves with those.
  bool (*is_own_file)(std::string_view name) = nullptr;
  // An archive is told as a file is, and has no reader: it gives the folder or the file that it unpacks to.
  Place (*unpack)(const Place& archive) = nullptr;

  FileLayout (*writer)(const FileContents& contents) = nullptr;
  bool (*holds)(DType dtype) = [](DType dtype) { return !is_packed(dtype); };
  bool keeps_header = false;   // FileContents::metadata
  bool keeps_wrapper = false;  // FileContents::wrapper and module_metadata
  // The one layout that it is for, which its extension therefore implies. Such a format is a runtime's own:
  // it keeps typed metadata, and is a folder's weights only where there are no others.
  std::string_view layout{};

  // Throws Failure::unsupported, naming the tensor, for what the format cannot hold.
  FileLayout lay_out(const FileContents& contents) const;
};

// In the order in which they are tried on a file, and preferred among a folder's copies of one model.
std::span<const Format* const> formats();

// The format that a folder is, or null. `files` are its files().
const Format* find_folder_format(const FileSource& folder, std::span<const std::string> files);

// The format that the extension names, in either case. Otherwise null, and Failure::usage.
const Format* find_writer(const std::filesystem::path& output);
const Format& writer_for(const std::filesystem::path& output);

// For help and messages: ".safetensors, .pth, ...", and "safetensors, pytorch, ...".
std::string written_extensions();
std::string format_names();

// By its name alone, whether a file holds a model's weights or indexes their shards: in any variant, and in
// other programs' formats too. A trainer's other files (optimizer.pt, training_args.bin) do not.
bool is_weights_file(std::string_view name);

}  // namespace weightport
