#pragma once

#include "formats/file_source.hpp"
#include "remote/remote_files.hpp"

namespace weightport {

// The files as a folder, which reads as one on disk does.
FileSourcePtr folder_of_remote(std::shared_ptr<RemoteFiles> files);

}  // namespace weightport
