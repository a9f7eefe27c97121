// A family of one model that is kept both as a single file and as a folder of diffusers'.
#pragma once

#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk.hpp>

#include "generators/configuration.hpp"
#include "generators/modules.hpp"

namespace weightport::generators {

using sdk::Description;
using sdk::Dim;
using sdk::Input;
using sdk::Json;
using sdk::Model;
using sdk::Rules;
using sdk::Tensors;

// A tensor that tells this model from others, by its name in each layout.
struct Mark {
  std::string_view single_file;
  std::string_view diffusers;
};

// The single file is the hub of its rules.
class Generator : public sdk::Family {
 public:
  // `classes` are diffusers' for it. An input may have one of `prefixes` before its names; an output has
  // none.
  Generator(Description description, std::vector<std::string> classes, std::vector<Mark> marks,
            std::vector<std::string_view> prefixes = {checkpoint_prefix});

  Description describe() const override { return description_; }
  sdk::Match detect(const Input& input) const override;
  sdk::Plan plan(const Input& input) const override;

 protected:
  // `tensors` are the input's, without their prefix. Other spellings in them may be changed to the rules'.
  virtual Rules rules(const Input& input, Tensors& tensors) const = 0;

  virtual void configure(Configuration& config, const Input& input, Model& model) const = 0;

 private:
  std::string_view prefix_of(const Input& input) const;
  void object_to_other_models(const Input& input, sdk::Fingerprint& found) const;

  Description description_;
  std::vector<std::string> classes_;
  std::vector<Mark> marks_;
  std::vector<std::string_view> prefixes_;
};

void add_rule(const Rules& rules, const Module& module);

// A rule for each module, under its variant.
Rules rules_of(const Transformer& transformer, Tensors& tensors);

// Gives the tensors of a single file the names and the ranks that the modules state.
void respell(const Transformer& transformer, Tensors& tensors);

bool has_released_width(const Transformer& transformer, const Model& model);

// The model's width, D, over the size of a head, H.
int64_t heads_of(const Model& model);

}  // namespace weightport::generators
