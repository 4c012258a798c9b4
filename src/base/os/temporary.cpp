#include "base/os/temporary.h"

#include <set>

namespace bitfold {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<const Temporary*> living;
};

/// Never destroyed, since a signal may come while the program exits.
Registry& registry() {
  static auto* const registry = new Registry;
  return *registry;
}

void remove_tree(const fs::path& path) {
  constexpr int kAttempts = 3;  // another thread may still be adding files
  std::error_code error;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    fs::remove_all(path, error);
    if (!error) return;
  }
}

}  // namespace

Temporary::Temporary(fs::path path) : path_(std::move(path)) {
  const auto held = hold();
  registry().living.insert(this);
}

Temporary::~Temporary() {
  const auto held = hold();
  remove_tree(path_);
  registry().living.erase(this);
}

std::unique_lock<std::mutex> Temporary::hold() { return std::unique_lock(registry().mutex); }

void Temporary::abandon_all() {
  registry().mutex.lock();
  for (const Temporary* temporary : registry().living) remove_tree(temporary->path());
}

}  // namespace bitfold
