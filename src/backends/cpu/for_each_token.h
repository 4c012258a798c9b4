#pragma once

#include "base/thread_pool.h"

namespace bitfold {

/// Runs `body` on each token's index, in parallel where there are enough of them to pay.
inline void for_each_token(ThreadPool& pool, size_t tokens, FunctionRef<void(size_t token)> body) {
  constexpr size_t kTokensPerTask = 8;
  pool.for_each_run(tokens, kTokensPerTask, [&](size_t first, size_t count) {
    for (size_t token = first; token < first + count; ++token) body(token);
  });
}

}  // namespace bitfold
