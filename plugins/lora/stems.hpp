// An adapter's name for a module, taken apart: a prefix, which may tell the component, and a path.
#pragma once

#include <string>
#include <string_view>

namespace lora {

// The component that is `unet` in one pipeline and `transformer` in another.
inline constexpr std::string_view denoiser = "UNet or transformer";

// What PEFT's own model puts before each path.
inline constexpr std::string_view peft_prefix = "base_model.model.";

struct Stem {
  std::string_view prefix{};
  std::string_view
      component{};  // as a pipeline's folder is named, or `denoiser`. Empty if no prefix tells it
  std::string_view layout = "diffusers";
  std::string path{};  // with dots or with underscores
  bool is_pefts = false;

  bool is_text() const { return component.starts_with("text_encoder"); }
};

Stem parse_stem(std::string_view stem);

inline bool take(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

std::string with_underscores(std::string_view path);

}  // namespace lora
