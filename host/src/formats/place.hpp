// From a path to the folder or file that it stands for, through any archives on the way.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "formats/weights.hpp"

namespace weightport {

class Probe;

// A folder, or a file in it. Unpacking is costly, so whoever looks before reading passes this on.
struct Place {
  FileSourcePtr folder;
  // These are empty for the folder itself.
  std::string name;  // of what the file unpacks to: model.pt for model.pt.gz
  FilePtr file;
  std::shared_ptr<Probe> probe;
};

// An archive gives the folder or the file that it unpacks to. The path may go on inside one: model.zip/vae.
Place locate(const std::filesystem::path& path);
Place locate(const FileSourcePtr& folder, const std::filesystem::path& name);

Weights read_weights(const Place& place, const std::string& select);

}  // namespace weightport
