#include "tables/model_parallel.hpp"

namespace weightport::sdk::detail {

namespace {

// How the parts of one tensor become the whole.
struct Joining {
  std::optional<size_t> axis;
  bool is_used = false;  // by the layout at the table's other side
};

Joining joining_of(std::string_view name, const Table& table) {
  for (const bool subtrees : {false, true}) {
    for (const CheckedRule& rule : table) {
      if (rule.has_rest != subtrees) continue;
      for (const Member& member : rule.members) {
        for (const Piece& piece : member.pieces[hub_side]) {
          if (!piece.name || !piece.name->match(name, rule.indices.size())) continue;
          return {member.parts_axis, !rule.is_one_sided()};
        }
      }
    }
  }
  return {};
}

}  // namespace

Tensors join_parts(const Input& input, const Table& table) {
  const std::string first = input.first_part();
  const size_t count = input.parts();
  Tensors whole;
  for (const weightport_tensor_info& info : input.under(first)) {
    const std::string name = info.name + first.size();
    std::vector<Tensor> parts;
    parts.reserve(count);
    for (size_t k = 0; k < count; ++k) parts.push_back(input.require(sentence("part.", k, ".", name)));

    const Joining joining = joining_of(name, table);
    whole.add(name, joining.axis ? concat(parts, *joining.axis) : parts.front());
    for (size_t k = 1; k < count && !joining.axis; ++k) {
      if (joining.is_used && !input.equal(parts.front(), parts[k])) {
        refuse(quote(parts[k].name()), " differs from ", quote(parts.front().name()),
               ", but each part holds the whole of it. Are the parts from different models?");
      }
      whole.drop(parts[k], "the first part holds it too");
    }
  }
  return whole;
}

}  // namespace weightport::sdk::detail
