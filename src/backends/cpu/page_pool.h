#pragma once

#include <cstddef>
#include <memory>

namespace bitfold {

/// Hands out pages of a few sizes, and counts them. They are cut from slabs, which are large enough to get
/// huge pages. Pages may outlive the pool, and be let go on any thread.
class PagePool {
 public:
  using Page = std::shared_ptr<std::byte>;

  PagePool();

  /// It may hold what an earlier page did.
  Page allocate(size_t bytes);
  size_t bytes_in_use() const;

 private:
  struct Slab;
  struct Ledger;

  std::shared_ptr<Ledger> ledger_;
};

}  // namespace bitfold
