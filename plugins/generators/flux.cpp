#include "generators/flux.hpp"

namespace weightport::generators {

void configure_like_flux(Configuration& config, const Model& model, int64_t patch) {
  config.size("in_channels", Dim("C"));
  config.value("num_layers", model.count("n"));
  config.size("attention_head_dim", Dim("H"));
  config.size("num_attention_heads", heads_of(model), "heads");
  config.size("joint_attention_dim", Dim("T"));

  const int64_t outputs = model.size(Dim("O"));
  if (outputs % (patch * patch) != 0) patch = 1;
  config.assumed("patch_size", patch, "every release has it");
  config.table.rows.back().divides = Dim("O");
  if (const Json stated = config.stated("patch_size"); !stated.is_null()) patch = stated.get<int64_t>();
  if (outputs % patch != 0 || outputs / patch % patch != 0)
    sdk::refuse("patch_size is ", patch, ", whose square does not divide the last layer's ", outputs,
                " rows");
  config.value("out_channels", outputs / patch / patch);
}

}  // namespace weightport::generators
