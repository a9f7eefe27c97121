#include "summary.hpp"

#include <filesystem>

#include "console.hpp"

namespace weightport::cli {
namespace {

// Within the output, if that is a folder.
Lines file_names(const Json& report, const char* field) {
  const std::string folder = std::filesystem::path(shown(report, "output")) / "";
  Lines names;
  for (const Json& item : member(report, field)) {
    const std::string path = shown(item);
    names.push_back(path.starts_with(folder) ? path.substr(folder.size())
                                             : std::filesystem::path(path).filename().string());
  }
  return names;
}

std::string written_text(const Json& report) {
  const std::string target = shown(report, "target");
  const std::string dtype = shown(report, "dtype");
  const std::string quantize = shown(report, "quantize");
  return text_of(
      "{}: {}", shown(report, "output"),
      join({target.empty() || target == "as-is" ? target : "layout " + target,
            count_text(report.value("tensors", std::uint64_t{0}), "tensor"),
            size_text(report.value("bytes", std::uint64_t{0})),
            report.value("dequantized", false) ? "dequantised" : "", dtype.empty() ? "" : "cast to " + dtype,
            quantize.empty() ? "" : "quantised to " + quantize}));
}

void print_conversion(const Json& report) {
  if (const std::string format = shown(report, "format"); !format.empty()) {
    print_field("Read", text_of("{} ({})", shown(report, "input"), format));
  }
  if (!shown(report, "family").empty()) print_field("Detected", family_text(report, "source"));
  print_list("Averaged", averaged_lines(report));
  print_list("Merged", merged_lines(report));

  const Json& part = member(report, "part");
  const Json& files = member(report, "files");
  if (part.is_object()) {
    print_field("Wrote", text_of("{}: part {} of {}. When all are done, give --finish in place of --part",
                                 shown(report, "output"), shown(part, "number"), shown(part, "count")));
  } else {
    print_field("Wrote", written_text(report));
  }
  if (files != Json::array({member(report, "output")}))
    print_field("Files", join(first_few(file_names(report, "files"), 4)));
  print_field("Kept", join(first_few(file_names(report, "kept"), 4)));
  print_list("Not copied", brief_reasons(member(report, "not_copied")));
  print_field("Same dtype", join(brief_names(shown_items(member(report, "kept_dtype")))));

  print_list("Dropped", brief_reasons(member(report, "dropped")));
  print_field("Left out", left_out_text(member(report, "left_out")));
  print_list("Assumed", assumed_lines(member(report, "assumed")));
  print_list("Notes", first_few(shown_items(member(report, "notes")), 12));
  print_field("Build", shown(report, "build"));
}

void print_pipeline(const Json& report) {
  for (const Json& component : report.at("components")) {
    print_field("Component", shown(component, "name"));
    print_conversion(component);
    print();
  }
  print_field("Pipeline", shown(report, "output"));
  if (!shown(report, "family").empty()) print_field("Detected", family_text(report, "source"));
  Lines unconverted;
  for (const Json& item : member(report, "unconverted")) {
    unconverted.push_back(shown(item, "name") + ": " + shown(item, "reason"));
  }
  print_list("Unconverted", unconverted);
  print_field("Copied", join(brief_names(shown_items(member(report, "copied")))));
  print_list("Not copied", brief_reasons(member(report, "not_copied")));
  print_list("Dropped", brief_reasons(member(report, "dropped")));
  print_field("Left out", left_out_text(member(report, "left_out")));
  print_list("Notes", first_few(shown_items(member(report, "notes")), 12));
}

}  // namespace

Lines averaged_lines(const Json& report) {
  Lines lines;
  for (const Json& model : member(report, "average"))
    lines.push_back(
        text_of("{} at a weight of {:.4g}", shown(model, "source"), model.at("weight").get<double>()));
  return lines;
}

Lines merged_lines(const Json& report) {
  Lines lines;
  for (const Json& adapter : member(report, "lora")) {
    const Json& count = member(adapter, "tensors");
    if (count == 0) continue;
    lines.push_back(text_of("{} at a scale of {}{}", shown(adapter, "source"),
                            adapter.at("scale").get<double>(),
                            count.is_null() ? "" : ", into " + count_text(count, "tensor")));
  }
  return lines;
}

void print_warnings(const Json& report, const Style& style) {
  if (style.quiet) return;
  for (const std::string& warning : shown_items(member(report, "warnings"))) print_warning(warning);
}

void print_summary(const Json& report, const Style& style) {
  print_warnings(report, style);
  if (style.json) {
    print_json(report);
  } else if (style.quiet) {
    return;
  } else if (report.contains("components") && !report.contains("part")) {
    print_pipeline(report);
  } else {
    print_conversion(report);
  }
}

}  // namespace weightport::cli
