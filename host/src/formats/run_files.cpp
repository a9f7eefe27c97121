#include "formats/run_files.hpp"

namespace weightport {

bool is_checkpoint_folder(const FileSource& folder) {
  try {
    return find_folder_format(folder, folder.files()) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

FileSourcePtr side_folder_of_run(const FileSourcePtr& folder) {
  const bool is_apart = !folder->has("config.json") && folder->has("huggingface/config.json") &&
                        !folder->leads_outside("huggingface");
  return is_apart ? folder->subfolder("huggingface") : folder;
}

const Format* owner_of(std::string_view file) {
  for (const Format* format : formats()) {
    if (format->is_own_file != nullptr && format->is_own_file(file)) return format;
  }
  return nullptr;
}

RunFiles::RunFiles(FileSourcePtr folder)
    : folder_(std::move(folder)), is_checkpoint_(is_checkpoint_folder(*folder_)) {}

std::string RunFiles::entry_of(const std::string& name) {
  for (std::size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    const auto [inner, is_new] = checkpoints_below_.try_emplace(name.substr(0, slash + 1));
    // A checkpoint's own subfolders may be named after its tensors.
    if (is_new)
      inner->second = is_checkpoint_ || is_checkpoint_folder(*folder_->subfolder(name.substr(0, slash)));
    if (inner->second) return inner->first;
  }
  const std::string_view file = std::string_view(name).substr(name.rfind('/') + 1);
  return owner_of(file) != nullptr || (is_checkpoint_ && is_weights_file(file)) ? name : "";
}

}  // namespace weightport
