#include <weightport/sdk/rules.hpp>

namespace weightport::sdk {

Rule& Rule::permute(std::vector<int64_t> axes) {
  return move({.kind = detail::Move::permute, .axes = std::move(axes)});
}

Rule& Rule::axis(size_t axis) {
  statement_->axis = axis;
  return *this;
}

Rule& Rule::sizes(std::vector<Dim> sizes) {
  statement_->sizes = std::move(sizes);
  return *this;
}

Rule& Rule::optional() {
  statement_->optional = true;
  return *this;
}

Rule& Rule::fill(Fill constant) {
  statement_->fill = std::move(constant);
  return optional();
}

Rule& Rule::because(std::string reason) {
  statement_->reason = std::move(reason);
  return *this;
}

Rule& Rule::never_written() {
  statement_->never_written = true;
  return *this;
}

Rule& Rule::parts_axis(size_t axis) {
  statement_->parts_axis = axis;
  return *this;
}

Rule& Rule::move(detail::Move move) {
  statement_->moves.push_back(std::move(move));
  return *this;
}

Rule Rules::rename(const std::string& hub, const std::string& layout, Dims shape) const {
  return add({hub}, {layout}, std::move(shape));
}

Rule Rules::split(const std::string& hub, Names layout, Dims shape) const {
  return add({hub}, std::move(layout), std::move(shape));
}

Rule Rules::join(Names hub, const std::string& layout, Dims shape) const {
  return add(std::move(hub), {layout}, std::move(shape));
}

Rule Rules::stack(Names hub, Names layout, Dims shape) const {
  const Rule rule = add(std::move(hub), std::move(layout), std::move(shape));
  statements_->back().stacks = true;
  return rule;
}

Rule Rules::drop(const std::string& hub, std::string reason, Dims shape) const {
  return add({hub}, {}, std::move(shape)).optional().because(std::move(reason));
}

Rule Rules::extra(const std::string& layout, std::string reason, Dims shape) const {
  return add({}, {layout}, std::move(shape)).optional().because(std::move(reason));
}

Rules Rules::under(const std::string& hub, const std::string& layout) const {
  Rules view = *this;
  view.prefixes_[detail::hub_side] += hub;
  view.prefixes_[detail::layout_side] += layout;
  return view;
}

Rules Rules::given(const std::string& variant, bool on) const {
  Rules view = *this;
  if (view.conditions_.emplace(variant, on).first->second != on) {
    detail::misuse("the variant ", quote(variant), " cannot be both on and off");
  }
  return view;
}

Rule Rules::add(Names hub, Names layout, Dims shape) const {
  detail::Statement statement{.names = {std::move(hub), std::move(layout)},
                              .shape = std::move(shape),
                              .hub_prefix = prefixes_[detail::hub_side],
                              .conditions = conditions_};
  for (const detail::Side side : {detail::hub_side, detail::layout_side}) {
    for (std::string& name : statement.names[side]) {
      if (name != zeros) name.insert(0, prefixes_[side]);
    }
  }
  return Rule(statements_->emplace_back(std::move(statement)));
}

}  // namespace weightport::sdk
