// Where an adapter's modules lie in a base model, in whichever layout either is named.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lora/base_models.hpp"
#include "lora/stems.hpp"

namespace lora {

struct Placement {
  // Stacked in this order, they are the module's weight as the adapter sees it. None if it is not this
  // base's.
  std::vector<Piece> pieces{};
  std::string component{};  // for messages

  // Another model of the base's pipeline takes it, or reports that none does.
  bool is_elsewhere = false;
};

class Placer {
 public:
  Placer(const Input& adapter, const Updates& updates, const Base& base);

  // Nothing if the base has the module's component, or may be it, and lacks the module.
  std::optional<Placement> find(const std::string& stem) const;

  // Refuses that, and a module that an earlier call has placed under another name.
  Placement place(const Update& update);

 private:
  struct Taken {
    Piece piece;
    std::string by;
  };

  std::string component_of(const Stem& stem) const;

  std::optional<BaseModel> whole_;           // by the base's full names, unless it is part of a pipeline
  std::map<std::string, BaseModel> models_;  // by component, which is "" where nothing tells it
  std::set<std::string> components_;         // with those of the pipeline's other models
  bool reports_ = true;  // that a component is lacking. In a pipeline, the first model does
  std::multimap<std::string, Taken> taken_;  // by tensor
};

}  // namespace lora
