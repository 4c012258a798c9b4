#pragma once

#include <cstddef>
#include <span>

namespace bitfold {

/// The processes that share one job, and a file system. This base class is a process on its own.
///
/// Every process makes the same calls, in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual size_t size() const { return 1; }
  /// Rank 0 leads: it alone prepares and completes the output.
  virtual size_t rank() const { return 0; }
  /// Returns once every process has called it.
  virtual void barrier() {}
  /// Overwrites everyone's bytes with those of `root`.
  virtual void broadcast(std::span<std::byte> /*bytes*/, size_t /*root*/) {}

  bool leads() const { return rank() == 0; }
  /// Pieces of work are dealt out in turn.
  size_t owner_of(size_t piece) const { return piece % size(); }
  bool owns(size_t piece) const { return owner_of(piece) == rank(); }

  /// For a vector or a string, of any length.
  template <class Values>
  void share(Values& values, size_t root = 0) {
    size_t count = values.size();
    broadcast(std::as_writable_bytes(std::span(&count, 1)), root);
    values.resize(count);
    broadcast(std::as_writable_bytes(std::span(values)), root);
  }

  static Communicator& alone() {
    static Communicator communicator;
    return communicator;
  }
};

}  // namespace bitfold
