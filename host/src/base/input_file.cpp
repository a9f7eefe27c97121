#include "base/input_file.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weightport {
namespace {

[[noreturn]] void fail_changed(const std::filesystem::path& path) {
  fail(Failure::io, "{} changed while it was being read. Wait until nothing writes to it, and run again",
       escape(path.string()));
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_ || fstat(descriptor_.get(), &status_) != 0) fail_io(path_.native(), "open");
  if (!S_ISREG(status_.st_mode)) {
    fail(Failure::io, "{} is not a regular file. Save a pipe's or a device's contents to a file first",
         escape(path_.string()));
  }
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io(path_.native(), "read");
    if (count == 0) fail_changed(path_);
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void InputFile::check_unchanged() const {
  struct stat now{};
  if (fstat(descriptor_.get(), &now) != 0) fail_io(path_.native(), "read");
  if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    fail_changed(path_);
  }
}

std::string read_text(const std::filesystem::path& path, std::uint64_t largest) {
  const InputFile file(path);
  if (file.size() > largest) {
    fail(Failure::limit, "{} has {}; the limit for such a file is {}", escape(path.string()),
         size_text(file.size()), size_text(largest));
  }
  std::string text(file.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace weightport
