#include "formats/weights.hpp"

#include "formats/faults.hpp"
#include "formats/folder.hpp"
#include "formats/identify.hpp"
#include "formats/readers.hpp"
#include "formats/shards.hpp"

namespace weightport {

Weights read_weights(const std::filesystem::path& path, const std::string& select) {
  std::error_code ignored;
  const auto paths =
      std::filesystem::is_directory(path, ignored) ? weights_files_in(path) : std::vector{path};
  if (paths.size() > 1) return read_parts(paths, select);

  const auto file = std::make_shared<const InputFile>(paths.front());
  const std::string& name = file->path().native();
  if (in_file(name, [&] { return identify(*file); }) != Container::json) return read_file(file, select);
  in_file(name, [&] { refuse_selection(select); });
  return read_shards(*file);
}

}  // namespace weightport
