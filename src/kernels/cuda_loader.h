#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "kernels/device_backend.h"

namespace bitfold {

/// Opens the first GPU. No back end, no driver and no device are each an Error. `pool` must outlive the
/// result.
std::shared_ptr<device::Backend> open_cuda(ThreadPool& pool);

}  // namespace bitfold
