#include "formats/bytes/spill.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/file_io.hpp"
#include "base/file_size_limit.hpp"
#include "base/fork_safe.hpp"

namespace weightport {

struct Spill::File {
  std::string folder;
  Descriptor descriptor;
  std::atomic<std::uint64_t> end{0};
  pid_t maker = getpid();

  // After a fork both processes have the file, and neither knows which stretches the other takes or frees.
  bool is_inherited() const { return maker != getpid(); }
};

std::shared_ptr<Spill::File> Spill::shared_file() {
  static std::weak_ptr<File> current;
  const std::scoped_lock lock(fork_safe_mutex<Spill>());
  if (auto file = current.lock(); file && !file->is_inherited()) return file;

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

Spill::Spill(std::uint64_t room) : file_(shared_file()), start_(file_->end.fetch_add(room)) {}

// Where the file system cannot free a stretch, the space returns when the last spill goes.
Spill::~Spill() {
  if (file_->is_inherited()) return;
  fallocate(file_->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(start_),
            static_cast<off_t>(filled_));
}

void Spill::append(std::span<const std::byte> bytes) {
  // Zeros are left as a hole, so the usual bomb fills no disk before it is refused.
  const bool are_zeros = bytes.size() > 1 && bytes.front() == std::byte{0} &&
                         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
  const std::span<const std::byte> written = are_zeros ? bytes.last(1) : bytes;
  const std::uint64_t end = start_ + filled_ + bytes.size();
  const int error =
      exceeds_file_size_limit(end) ? EFBIG : write_fully(file_->descriptor, end - written.size(), written);
  if (error != 0) {
    fail(Failure::io, "{}: cannot hold decoded input: {}. {}set TMPDIR to a folder with more room",
         escape(file_->folder), std::generic_category().message(error),
         error == EFBIG ? "Raise the limit on file size (ulimit -f), or " : "Free some space, or ");
  }
  filled_ += bytes.size();
}

void Spill::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  if (file_->is_inherited())
    fail(Failure::usage, "this compressed input was opened before the process forked. Open it again");
  const int error = read_fully(file_->descriptor, start_ + offset, out);
  if (error != 0) fail_io(file_->folder, "read decoded input back", error);
}

}  // namespace weightport
