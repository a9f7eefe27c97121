#pragma once

#include <cstdint>
#include <string>

#include "http.hpp"

namespace weightport::fetch {

// What tells one version of a remote file from another. Each is empty, or 0, where the server did not say.
struct Version {
  std::string resource;  // after redirects, without the query
  std::string address;   // a hash of that with the query, which may be a secret
  std::string hash;      // as hash_of_file gives it
  std::string etag;
  std::string last_modified;
  std::uint64_t size = 0;      // as it is sent
  bool is_compressed = false;  // in transit, so that sizes and ranges count other bytes than the file's

  // For If-Range, which takes no weak validator.
  std::string strong_validator() const;
  bool can_be_resumed() const;
};

Version version_of(const Response& response);

// False unless the server gives proof.
bool is_same(const Version& a, const Version& b);

}  // namespace weightport::fetch
