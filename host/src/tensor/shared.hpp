#pragma once

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <cstddef>
#include <utility>

namespace weightport {

// A container that is one pointer wide, and that its copies share until one of them is edited. Every stage
// of a job has a description of every tensor, and most of them say what the one before said.
template <class Container>
class Shared {
 public:
  Shared() = default;
  explicit Shared(Container contents) : held_(new Held(std::move(contents))) {}

  const Container& operator*() const {
    static const Container none;
    return held_ ? held_->contents : none;
  }
  operator const Container&() const { return **this; }

  auto begin() const { return (**this).begin(); }
  auto end() const { return (**this).end(); }
  auto data() const { return (**this).data(); }
  std::size_t size() const { return (**this).size(); }
  bool empty() const { return (**this).empty(); }
  const auto& operator[](std::size_t index) const { return (**this)[index]; }
  const auto& front() const { return (**this).front(); }
  const auto& back() const { return (**this).back(); }

  // Contents that no copy has. Valid until this is next copied or assigned to.
  Container& edit() {
    if (!held_ || held_->use_count() > 1) held_ = new Held(**this);
    return held_->contents;
  }

 private:
  struct Held : boost::intrusive_ref_counter<Held> {
    explicit Held(Container given) : contents(std::move(given)) {}
    Container contents;
  };

  boost::intrusive_ptr<Held> held_;
};

}  // namespace weightport
