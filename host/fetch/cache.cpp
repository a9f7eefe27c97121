#include "cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>
#include <chrono>
#include <system_error>
#include <thread>

namespace weightport::fetch {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, int error = errno) {
  throw std::runtime_error("cannot write " + path.string() + ": " + std::generic_category().message(error) +
                           ". XDG_CACHE_HOME chooses where downloads go");
}

void write_text(const fs::path& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) fail_to_write(path);
}

void write_version(const fs::path& path, const Version& version) {
  write_text(path, version.path + '\n' + version.etag + '\n' + version.last_modified + '\n' +
                       std::to_string(version.size) + '\n');
}

std::optional<Version> read_version(const fs::path& path) {
  std::ifstream file(path);
  Version version;
  for (std::string* line : {&version.path, &version.etag, &version.last_modified}) std::getline(file, *line);
  if (!(file >> version.size)) return std::nullopt;
  return version;
}

// The earliest time where there is no such file.
fs::file_time_type written_at(const fs::path& path) {
  std::error_code absent;
  return fs::last_write_time(path, absent);
}

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code absent;
  const std::uint64_t size = fs::file_size(path, absent);
  return absent ? 0 : size;
}

}  // namespace

std::string Version::strong_validator() const {
  if (etag.empty()) return last_modified;
  return etag.starts_with("W/") ? "" : etag;
}

CacheFolder::CacheFolder(const fs::path& cache, const Url& url, const std::function<void()>& on_wait)
    : path_(cache / "downloads" /
            to_string(boost::uuids::name_generator_sha1(boost::uuids::ns::url())(url.text()))),
      completed_before_(written_at(path_ / ".state/complete")) {
  std::error_code error;
  fs::create_directories(cache, error);
  // Some weights are only for those who hold a token.
  mkdir((cache / "downloads").c_str(), S_IRWXU);
  fs::create_directories(path_ / ".state", error);
  if (error) fail_to_write(path_, error.value());

  lock_ = open((path_ / ".state/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (lock_ < 0) fail_to_write(path_);
  while (flock(lock_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) fail_to_write(path_ / ".state/lock");
    on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

CacheFolder::~CacheFolder() { close(lock_); }

bool CacheFolder::is_complete() const { return fs::exists(path_ / ".state/complete"); }

bool CacheFolder::was_just_completed() const {
  return written_at(path_ / ".state/complete") > completed_before_;
}

void CacheFolder::set_complete(bool complete) const {
  if (!complete) {
    fs::remove(path_ / ".state/complete");
  } else if (!is_complete()) {
    write_text(path_ / ".state/complete", "");
  }
}

CachedFile::CachedFile(const CacheFolder& folder, const std::string& name)
    : folder_(folder),
      path_(folder.path() / name),
      version_(folder.path() / ".state" / (name + ".version")),
      part_(folder.path() / ".state" / (name + ".part")),
      part_version_(folder.path() / ".state" / (name + ".part.version")) {}

std::optional<Version> CachedFile::whole_version() const {
  std::optional<Version> version = read_version(version_);
  if (!version || !fs::exists(path_) || size_or_zero(path_) != version->size) return std::nullopt;
  return version;
}

std::optional<Version> CachedFile::part_version() const {
  std::optional<Version> version = read_version(part_version_);
  if (!version || version->strong_validator().empty() || part_size() == 0) return std::nullopt;
  return version;
}

std::uint64_t CachedFile::part_size() const { return size_or_zero(part_); }

void CachedFile::start(const Version& version) {
  folder_.set_complete(false);
  fs::remove(version_);
  discard_part();
  if (version.size > fs::space(folder_.path()).available) fail_to_write(path_, ENOSPC);
  write_version(part_version_, version);
  resume();
}

void CachedFile::resume() {
  stream_ = std::ofstream(part_, std::ios::binary | std::ios::app);
  check_stream();
}

void CachedFile::append(std::string_view data) {
  stream_ << data << std::flush;
  check_stream();
}

void CachedFile::commit() {
  stream_.close();
  check_stream();
  const int file = open(part_.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = fsync(file) == 0 ? 0 : errno;
  close(file);
  if (error != 0) fail_to_write(part_, error);

  Version version = read_version(part_version_).value_or(Version{});
  version.size = part_size();
  fs::rename(part_, path_);
  write_version(version_, version);
  fs::remove(part_version_);
}

void CachedFile::discard_part() {
  stream_.close();
  fs::remove(part_version_);
  fs::remove(part_);
}

void CachedFile::check_stream() const {
  if (!stream_) fail_to_write(part_);
}

void sweep_abandoned_parts(const fs::path& cache) {
  const auto a_week_ago = fs::file_time_type::clock::now() - std::chrono::weeks(1);
  std::error_code ignored;
  for (const auto& folder : fs::directory_iterator(cache / "downloads", ignored)) {
    for (const auto& file : fs::directory_iterator(folder.path() / ".state", ignored)) {
      if (file.path().extension() == ".part" && written_at(file) < a_week_ago) fs::remove(file, ignored);
    }
  }
}

}  // namespace weightport::fetch
