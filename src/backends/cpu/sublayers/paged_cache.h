#pragma once

#include <vector>

#include "backends/stack.h"
#include "base/buffer.h"

namespace bitfold {

/// One sequence's past in each sublayer of a stack: pages of keys and values, or a state of fixed size.
class PagedCache final : public Cache {
 public:
  PagedCache(size_t sublayers, bool forgets)
      : forgets_(forgets), now_{.sublayers = std::vector<Past>(sublayers)} {}

  /// Adds pages for `run`, and frees those that its window has passed.
  void reserve(size_t sublayer, const Run& run, size_t window, size_t page_bytes);
  /// Those that have been freed are null.
  std::byte* const* pages(size_t sublayer) const { return now_.sublayers[sublayer].pages.data(); }
  /// Makes room for a state that `run` will change. It is zeros at the start of a text.
  void reserve_state(size_t sublayer, const Run& run, size_t floats);
  float* state(size_t sublayer) { return now_.sublayers[sublayer].state.data(); }

  bool forgets() const override { return forgets_; }
  size_t reach(size_t length) const override;
  void rewind(size_t length) override;
  void save(size_t length) override;

 private:
  struct Past {
    std::vector<std::byte*> pages;
    std::vector<std::shared_ptr<std::byte>> owners;
    size_t freed_pages = 0;
    std::vector<float> state;
  };

  /// Copies share their pages, so a saved one is cut short wherever the present one is rewound.
  struct Moment {
    std::vector<Past> sublayers;
    /// It can go on from any length between these.
    size_t shortest = 0;
    size_t longest = SIZE_MAX;
  };

  bool forgets_;
  Moment now_;
  /// The latest is last.
  std::vector<Moment> saved_;
};

}  // namespace bitfold
