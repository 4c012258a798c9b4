#pragma once

#include "base/buffer.h"
#include "base/thread_pool.h"

namespace bitfold {

std::shared_ptr<std::byte> allocate_weights(size_t bytes, ThreadPool& pool);

/// Zeroed memory on huge pages, for weights, which are streamed once for every token.
template <class T>
Buffer<T> weight_buffer(size_t size, ThreadPool& pool) {
  return {allocate_weights(size * sizeof(T), pool), size, Device::Cpu};
}

}  // namespace bitfold
