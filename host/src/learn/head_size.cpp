#include "learn/head_size.hpp"

#include "base/text.hpp"
#include "convert/configs.hpp"
#include "learn/sizes.hpp"

namespace weightport::learning {

std::optional<HeadSizeCheck> head_size_check(const Model& model, const std::vector<Rule>& rules) {
  // The queries have the most heads. Where the keys have as many, that may be by chance.
  const Rule* queries = nullptr;
  std::pair<std::int64_t, bool> most{0, false};
  Reordering grid;
  for (const Rule& rule : rules) {
    const Reordering& own = rule.first().arrangements.front().reordering;
    if (own.kind != Reordering::Kind::grid) continue;
    const std::pair heads(rule.first().shape[own.axis] / (own.rows * own.columns),
                          contains_any(rule.name(), {"q"}));
    if (heads <= most) continue;
    most = heads;
    queries = &rule;
    grid = own;
  }
  if (queries == nullptr) return std::nullopt;
  const std::int64_t head = grid.rows * grid.columns;
  const std::string count = sum_text(times(queries->shape[grid.axis], 1, head));
  Configs configs(model.weights.source, nullptr);
  for (const char* file : {"config.json", "params.json"}) {
    const Json config = configs.find(file, false, Configs::Broken::skip);
    const auto states = [&](const char* key, std::int64_t value) {
      return config.is_object() && config.contains(key) && config.at(key) == value;
    };
    if (states("head_dim", head)) return HeadSizeCheck{file, "head_dim", text_of(R"("value": {})", head)};
    for (const char* key : {"num_attention_heads", "n_heads"}) {
      // A row cannot name a size that differs from block to block.
      if (states(key, most.first) && count.find('{') == std::string::npos)
        return HeadSizeCheck{file, key, text_of(R"("size": "{}")", count)};
    }
  }
  return std::nullopt;
}

}  // namespace weightport::learning
