#pragma once

#include <string>
#include <vector>
#include <weightport/sdk/fingerprint.hpp>
#include <weightport/sdk/plan.hpp>
#include <weightport/sdk/step.hpp>

namespace weightport::sdk {

struct Layout {
  std::string name;
  std::string extension = ".safetensors";  // of an output that the user does not name
};

// A key of `--set`.
struct Option {
  std::string name;
  std::string help{};
};

// Names of plugins and layouts are lower-case letters, digits, '_' and '-'.
struct Description {
  std::string name;
  std::string version;
  std::string summary{};
  std::vector<Layout> layouts{};  // without --target, the first is converted to the second
  std::vector<Option> options{};
  bool takes_template = false;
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
