#pragma once

#include <memory>

#include "backends/cuda/host/device_backend.h"
#include "base/thread_pool.h"

namespace bitfold {

class ProgramHost final : public device::Host {
 public:
  explicit ProgramHost(ThreadPool& pool) : pool_(pool) {}

  [[noreturn]] void fail(const std::string& cause, const std::string& fix) const override;
  void for_each(size_t count, FunctionRef<void(size_t)> task) const override { pool_.for_each(count, task); }

 private:
  ThreadPool& pool_;
};

/// Opens the first GPU. No back end, no driver and no device are each an Error. `pool` outlives the result.
std::shared_ptr<device::Backend> open_cuda(ThreadPool& pool);

}  // namespace bitfold
