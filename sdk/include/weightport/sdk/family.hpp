#pragma once

#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/fingerprint.hpp>
#include <weightport/sdk/plan.hpp>
#include <weightport/sdk/step.hpp>

namespace weightport::sdk {

struct Layout {
  std::string name;
  std::string extension = ".safetensors";    // of an output that the user does not name
  std::vector<std::string> quantizations{};  // what --quantize takes for it. FP8 reaches such a layout as F32
};

// A key of `--set`.
struct Option {
  std::string name;
  std::string help{};
};

inline const std::vector<std::string> no_default_route;

// Names of plugins and layouts are lower-case letters, digits, '_' and '-'.
struct Description {
  std::string name;
  std::string version;
  std::string summary{};
  std::vector<Layout> layouts{};
  std::vector<Option> options{};
  bool takes_template = false;

  // The source and target without --target, or `no_default_route`. Left out, it is from the first layout to
  // the second, and an extension has none.
  std::optional<std::vector<std::string>> default_route{};

  // The family to which this plugin adds its layouts. The first of them is then one that the family has.
  std::string extends{};
};

// What a plugin's author writes. One object serves every call, on several threads at once.
class Family {
 public:
  virtual ~Family() = default;

  // Called once, at every start of the host.
  virtual Description describe() const = 0;

  // Called for every checkpoint, so look at a few names and no more.
  virtual Match detect(const Input& input) const = 0;

  // From input.source() to input.target(), which may be the same.
  virtual Plan plan(const Input& input) const = 0;

  // Computes a step that the plan made with `custom`.
  virtual void convert(const Step& step) const { refuse("this plugin has no step ", quote(step.name())); }
};

}  // namespace weightport::sdk
