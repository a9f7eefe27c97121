#pragma once

#include <curl/curl.h>

#include <memory>
#include <optional>
#include <string>

namespace weightport::fetch {

// An http or https URL. Only text() and credentials() give away its user, password or query.
class Url {
 public:
  // Throws, without repeating the text, where it is malformed or of another scheme.
  explicit Url(const std::string& text);

  // What to request: all but the user, the password and the fragment.
  std::string text() const;
  // "user:password", still percent-encoded, or nothing.
  std::string credentials() const;
  // "https://host:443", in lower case.
  std::string origin() const;
  std::string path() const;
  bool is_secure() const;
  // For a message.
  std::string shown() const;

  // The last part of the path, made safe to name a file with.
  std::string file_name() const;
  // The URL of another file in the same folder, with the same credentials and query.
  Url sibling(const std::string& name) const;
  // Where a redirect's Location leads.
  Url following(const std::string& location) const;
  // The same file at a commit, if the path has a hub's /resolve/REVISION/.
  std::optional<Url> at_commit(const std::string& commit) const;

 private:
  std::string part(CURLUPart which, unsigned flags = 0) const;
  std::string site() const;
  std::string query() const;
  void set(const std::string& text);
  Url with_path(const std::string& other) const;

  std::shared_ptr<CURLU> handle_;
};

std::string percent_encoded(const std::string& text);
std::string percent_decoded(const std::string& text);

// Whether a name stays in its folder, shows in a listing and leaves room for a suffix.
bool is_safe_name(const std::string& name);

}  // namespace weightport::fetch
