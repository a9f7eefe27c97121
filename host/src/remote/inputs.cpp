#include "remote/inputs.hpp"

#include "remote/remote_files.hpp"
#include "remote/watch.hpp"

namespace weightport {

void download_files(std::span<const FilePtr> files, const Monitor& monitor) {
  std::vector<const InputFile*> pointers;
  pointers.reserve(files.size());
  for (const FilePtr& file : files) pointers.push_back(file.get());
  download_files(pointers, monitor);
}

void download_files(std::span<const InputFile* const> files, const Monitor& monitor) {
  watching_downloads(monitor, [&] { RemoteFiles::download(files); });
}

}  // namespace weightport
