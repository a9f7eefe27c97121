#pragma once

#include <string>
#include <string_view>

namespace weightport {

// hf://[KIND/]OWNER/NAME[@REVISION][/PATH], as huggingface_hub reads it.
struct HubName {
  std::string kind = "models";
  std::string id;  // OWNER/NAME
  std::string revision = "main";
  std::string path;  // with no slash at either end

  // The name of the repository's top, at that revision.
  std::string top() const;
};

// Also with one slash, which is what Python's pathlib makes of it, unless there is a folder "hf:".
bool is_hub_name(std::string_view text);

// Throws Failure::usage.
HubName parse_hub_name(std::string_view text);

}  // namespace weightport
