#include "version.hpp"

#include "hashes.hpp"

namespace weightport::fetch {
namespace {

// Object stores tag a file with a hash of its bytes, which holds at any address. Other servers count, or
// spell out its date and size, which two files may share.
bool is_a_hash(const std::string& etag) {
  constexpr std::size_t digits_of_md5 = 32;
  return etag.starts_with('"') && etag.size() > digits_of_md5 &&
         etag.find_first_not_of("0123456789abcdefABCDEF", 1) > digits_of_md5;
}

}  // namespace

std::string Version::strong_validator() const {
  if (etag.empty()) return last_modified;
  return etag.starts_with("W/") ? "" : etag;
}

bool Version::can_be_resumed() const {
  return !is_compressed && !(hash.empty() && strong_validator().empty());
}

Version version_of(const Response& response) {
  const std::string encoding = response.header("content-encoding");
  Version version{.resource = response.url.shown(),
                  .address = sha256_of(response.url.text()),
                  .hash = response.sha256,
                  .size = response.length.value_or(0),
                  .is_compressed = !encoding.empty() && encoding != "identity"};
  if (!response.marks_its_end) return version;
  version.etag = response.header("etag");
  // A file that changed in the second in which it was sent may change again under the same date.
  const std::string modified = response.header("last-modified");
  if (modified != response.header("date")) version.last_modified = modified;
  return version;
}

bool is_same(const Version& a, const Version& b) {
  if (!a.hash.empty() && !b.hash.empty()) return a.hash == b.hash;
  if (a.size != b.size || a.etag != b.etag) return false;
  if (!a.etag.empty()) return a.resource == b.resource || is_a_hash(a.etag);
  return !a.last_modified.empty() && a.last_modified == b.last_modified && a.size != 0 &&
         a.address == b.address;
}

}  // namespace weightport::fetch
