#include "formats/bytes/spill.hpp"

#include <fcntl.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/file_size_limit.hpp"

namespace weightport {

struct Spill::File {
  std::string folder;
  Descriptor descriptor;
  std::atomic<std::uint64_t> end{0};
};

std::shared_ptr<Spill::File> Spill::shared_file() {
  static std::mutex mutex;
  static std::weak_ptr<File> current;
  const std::scoped_lock lock(mutex);
  if (auto file = current.lock()) return file;

  auto file = std::make_shared<File>();
  const char* chosen = std::getenv("TMPDIR");
  file->folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string path = file->folder + "/weightport-XXXXXX";
  file->descriptor = Descriptor(mkostemp(path.data(), O_CLOEXEC));
  if (!file->descriptor) fail_io(file->folder, "make a file for decoded input (TMPDIR chooses the folder)");
  unlink(path.c_str());
  current = file;
  return file;
}

Spill::Spill(std::uint64_t size) : file_(shared_file()), start_(file_->end.fetch_add(size)) {}

// Where the file system cannot free a stretch, the space returns when the last spill goes.
Spill::~Spill() {
  fallocate(file_->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(start_),
            static_cast<off_t>(filled_));
}

void Spill::append(std::span<const std::byte> bytes) {
  constexpr std::string_view action = "hold decoded input (TMPDIR chooses the folder)";
  if (exceeds_file_size_limit(start_ + filled_ + bytes.size())) fail_io(file_->folder, action, EFBIG);
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(file_->descriptor.get(), bytes.data(), bytes.size(), static_cast<off_t>(start_ + filled_));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_io(file_->folder, action);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    filled_ += static_cast<std::uint64_t>(count);
  }
}

void Spill::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count =
        pread(file_->descriptor.get(), out.data(), out.size(), static_cast<off_t>(start_ + offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_io(file_->folder, "read decoded input back");
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

}  // namespace weightport
