#include "formats/place.hpp"

#include "formats/archives/names.hpp"
#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/run_files.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

// An archive can hold itself.
constexpr int deepest_archive = 4;

Place unpacked_place(const FileSourcePtr& folder, const std::string& name) {
  Place place{.folder = folder, .name = name, .file = folder->open(name)};
  while (place.file) {
    place.probe = std::make_shared<Probe>(Input{.bytes = place.file, .name = place.file->path()});
    const Format* format = pointing_to_folder(place.name, [&] { return format_of(*place.probe); });
    if (format == nullptr || format->unpack == nullptr) break;
    place = in_file(place.file->path().native(), [&] {
      if (place.file->depth() >= deepest_archive)
        fail(Failure::limit, "it passes the limit of {} archives, one inside another", deepest_archive);
      return format->unpack(place);
    });
  }
  return place;
}

// A model is usually packed with the folder that holds it.
Place settled(Place place) {
  if (place.file) return place;
  while (place.folder->archive() && place.folder->files().empty()) {
    std::vector<std::string> inner = place.folder->folders();
    // No list has it, but a hub's cache is packed from there.
    if (inner.empty() && place.folder->has_folder(".cache")) inner.emplace_back(".cache");
    if (inner.size() != 1 || place.folder->path().native().size() > longest_member_name) break;
    place.folder = place.folder->subfolder(inner.front());
  }
  place.folder = open_folder(place.folder);
  return place;
}

}  // namespace

Place locate(const FileSourcePtr& folder, const fs::path& name) {
  Place place{.folder = folder};
  for (const fs::path& part : name) {
    if (part.empty()) continue;
    if (place.file) fail_io(folder->path_of(name.native()).native(), "open", ENOTDIR);
    const bool is_folder = place.folder->has_folder(part.native());
    if (!is_folder && !place.folder->has(part.native()))
      fail_io(folder->path_of(name.native()).native(), "open", ENOENT);
    place = is_folder ? Place{.folder = place.folder->subfolder(part.native())}
                      : unpacked_place(place.folder, part);
  }
  return settled(std::move(place));
}

Place locate(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return {.folder = open_folder(path)};
  fs::path on_disk = path;
  fs::path inside;
  while (!fs::exists(on_disk, ignored) && on_disk.has_relative_path()) {
    inside = inside.empty() ? on_disk.filename() : on_disk.filename() / inside;
    on_disk = on_disk.parent_path();
  }
  if (!fs::is_regular_file(on_disk, ignored)) {
    // Opening it says what is wrong.
    return unpacked_place(std::make_shared<const FileSource>(path.parent_path()), path.filename());
  }
  return locate(std::make_shared<const FileSource>(on_disk.parent_path()), on_disk.filename() / inside);
}

}  // namespace weightport
