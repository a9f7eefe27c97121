#include "base/input_file.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/file_io.hpp"
#include "base/text.hpp"

namespace weightport {
namespace {

[[noreturn]] void fail_changed(const std::filesystem::path& path) {
  fail(Failure::io, "{} changed while it was being read. Wait until nothing writes to it, and run again",
       escape(path.string()));
}

bool is_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool is_unwritten(const struct stat& before, const struct stat& now) {
  return now.st_size == before.st_size && is_same_time(now.st_mtim, before.st_mtim);
}

// A new file may get the number of a deleted one, and `cp -p` gives it the same time of writing.
bool is_same_file(const struct stat& before, const struct stat& now) {
  return now.st_dev == before.st_dev && now.st_ino == before.st_ino &&
         is_same_time(now.st_ctim, before.st_ctim);
}

}  // namespace

void DescriptorPool::keep(std::shared_ptr<const Descriptor> descriptor) {
  const std::scoped_lock lock(mutex_);
  kept_.at(count_++ % kept_.size()).swap(descriptor);
}

InputFile::InputFile(std::filesystem::path path, std::shared_ptr<DescriptorPool> pool)
    : path_(std::move(path)), pool_(std::move(pool)) {
  std::error_code error;
  absolute_path_ = std::filesystem::absolute(path_, error).native();
  if (error) fail_io(path_.native(), "open", error.value());
  const auto opened = open_now(status_);
  if (!S_ISREG(status_.st_mode)) {
    fail(Failure::io, "{} is not a regular file. Save a pipe's or a device's contents to a file first",
         escape(path_.string()));
  }
  keep(opened);
}

InputFile::InputFile(std::filesystem::path path, FilePtr archive, StoragePtr unpacked)
    : path_(std::move(path)), archive_(std::move(archive)), unpacked_(std::move(unpacked)) {}

InputFile::InputFile(std::filesystem::path path, const std::shared_ptr<const RemoteBytes>& remote)
    : path_(std::move(path)), unpacked_(remote), remote_(remote.get()) {}

const InputFile& InputFile::on_disk() const {
  if (archive_) return archive_->on_disk();
  return remote_ != nullptr && remote_->copy() != nullptr ? *remote_->copy() : *this;
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
std::shared_ptr<const Descriptor> InputFile::open_now(struct stat& status) const {
  Descriptor opened(open(absolute_path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!opened || fstat(opened.get(), &status) != 0) fail_io(path_.native(), "open");
  return std::make_shared<const Descriptor>(std::move(opened));
}

void InputFile::keep(const std::shared_ptr<const Descriptor>& descriptor) const {
  descriptor_ = descriptor;
  pool_->keep(descriptor);
}

std::shared_ptr<const Descriptor> InputFile::descriptor() const {
  const std::scoped_lock lock(mutex_);
  if (auto kept = descriptor_.lock()) return kept;
  struct stat now{};
  auto opened = open_now(now);
  if (!is_same_file(status_, now) || !is_unwritten(status_, now)) fail_changed(path_);
  keep(opened);
  return opened;
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  if (unpacked_) return unpacked_->read_at(offset, out);
  const int error = read_fully(*descriptor(), offset, out);
  if (error == file_ended) fail_changed(path_);
  if (error != 0) fail_io(path_.native(), "read", error);
}

void InputFile::check(const std::function<void()>& on_progress) const {
  if (unpacked_) unpacked_->check(on_progress);
}

void InputFile::check_unchanged() const {
  if (const InputFile& stored = on_disk(); &stored != this) return stored.check_unchanged();
  if (remote_ != nullptr) return;
  const auto opened = descriptor();
  struct stat now{};
  if (fstat(opened->get(), &now) != 0) fail_io(path_.native(), "read");
  if (!is_unwritten(status_, now)) fail_changed(path_);
}

std::string read_text(const InputFile& file, std::uint64_t largest) {
  if (file.size() > largest) {
    fail(Failure::limit, "{} has {}; the limit for such a file is {}", escape(file.path().string()),
         size_text(file.size()), size_text(largest));
  }
  std::string text(file.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  file.check({});
  return text;
}

std::string read_text(const std::filesystem::path& path, std::uint64_t largest) {
  return read_text(InputFile(path), largest);
}

}  // namespace weightport
