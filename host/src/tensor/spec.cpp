#include "tensor/spec.hpp"

#include <set>

namespace weightport {
namespace {

Shared<Shape> remembered(const Shape& shape) {
  constexpr std::size_t most_remembered = 1024;
  if (shape.size() > highest_rank) return Shared(shape);  // it is about to be refused
  struct ByAxes {
    using is_transparent = void;
    bool operator()(const Shape& a, const Shape& b) const { return a < b; }
  };
  thread_local std::set<Shared<Shape>, ByAxes> shapes;
  if (const auto known = shapes.find(shape); known != shapes.end()) return *known;
  if (shapes.size() == most_remembered) shapes.clear();
  return *shapes.emplace(shape).first;
}

}  // namespace

SharedShape::SharedShape(const Shape& shape) : Shared(remembered(shape)) {}

}  // namespace weightport
