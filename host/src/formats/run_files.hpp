// What a training run has saved in a folder, as opposed to the files that a finished model needs.
#pragma once

#include <map>
#include <string>

#include "base/error.hpp"
#include "formats/table.hpp"

namespace weightport {

// Whether it is one of the formats that are folders. One that cannot be listed is not.
bool is_checkpoint_folder(const FileSource& folder);

// The folder itself or, as verl keeps the configuration and the tokenizer apart, its huggingface/.
FileSourcePtr side_folder_of_run(const FileSourcePtr& folder);

// The format of which a file of this name is one piece, or which its trainer saves it with; or null.
const Format* owner_of(std::string_view file);

// Runs `read`, and adds to its error where the file's name shows that its folder was meant.
template <class Read>
auto pointing_to_folder(std::string_view file, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    const Format* owner = owner_of(file);
    if (owner == nullptr || error.kind() == Failure::io) throw;
    fail(error.kind(), "{}\n  By its name, it is one file of a checkpoint ({}). Give the folder",
         error.what(), owner->name);
  }
}

class RunFiles {
 public:
  explicit RunFiles(FileSourcePtr folder);

  // For one of files_below(): itself, or the folder that holds it, with its slash, if that is a run's; or "".
  std::string entry_of(const std::string& name);

 private:
  FileSourcePtr folder_;
  bool is_checkpoint_;
  std::map<std::string, bool> checkpoints_below_;
};

}  // namespace weightport
