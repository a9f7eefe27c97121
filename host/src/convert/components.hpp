// Planning one of a pipeline's models, with its own share of the request.
#pragma once

#include "convert/planning.hpp"

namespace weightport {

// The format of a model that holds all the tensors of a pipeline's folder, as COMPONENT/NAME.
inline constexpr std::string_view pipeline_format = "pipeline";

// Whether the pipeline has a folder of this name with weights in it.
bool has_weights(const FileSource& pipeline, const std::string& name);

// COMPONENT.KEY overrules KEY, and that overrules `usual`, a JSON object of settings.
Plan plan_component(Planning& planning, const ModelPtr& model, const std::string& name,
                    const std::string& target, const Json& usual = Json::object());

// As plan_model. Where --base is a pipeline, the base is its component of the model's class.
Plan plan_lone_model(Planning& planning, const ModelPtr& model);

// Some of a plan's outputs as a model of their own, so that every stage can be run on them.
class View {
 public:
  explicit View(const Model& whole);

  // `value` reads the whole, which outlives the view.
  void add(TensorSpec tensor, Expression value);
  ModelPtr model() const { return model_; }

  // Makes a plan of the view's model read the whole instead. Gives the whole's tensors that it drops.
  std::vector<std::pair<const Tensor*, std::string>> see_through(Plan& plan) const;

 private:
  std::shared_ptr<Model> model_;
  std::vector<Expression> values_;
};

// Gives each tensor of `from` that the value reads the expression at its place in `values`.
void substitute(Expression& value, const Model& from, std::span<const Expression> values);

}  // namespace weightport
