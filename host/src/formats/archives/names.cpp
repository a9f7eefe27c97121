#include "formats/archives/names.hpp"

#include <filesystem>

#include "base/text.hpp"
#include "formats/file_names.hpp"

namespace weightport {

std::string without_compression_ending(std::string_view name) {
  std::filesystem::path path(name);
  const std::string ending = lower_case(path.extension().native());
  if (ending == ".gz" || ending == ".zst") path.replace_extension();
  if (ending == ".tgz" || ending == ".tzst") path.replace_extension(".tar");
  return path;
}

bool is_archive_name(std::string_view name) {
  if (name.starts_with('.')) return false;
  const std::string inner = without_compression_ending(name);
  const std::string ending = lower_case(std::filesystem::path(inner).extension().native());
  return ending == ".tar" || ending == ".zip" || ending == ".nemo" ||
         (inner != name && parse_weights_name(inner));
}

}  // namespace weightport
