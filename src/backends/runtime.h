#pragma once

#include <memory>
#include <optional>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "simd/isa.h"

namespace bitfold {

namespace device {
class Backend;
}  // namespace device

struct RuntimeOptions {
  size_t threads = 0;        ///< 0: every available core
  std::optional<Isa> isa{};  ///< the best available, unless set
  Device device = Device::Cpu;
  /// Run each format's definition in float32, not its tuned kernels.
  bool exact = false;
  /// Overrules the width that a checkpoint gives its activations, in a format whose weights allow that.
  std::optional<size_t> activation_bits{};
};

/// Where and how work runs. It outlives everything made with it, and serves one caller at a time.
struct Runtime {
  explicit Runtime(const RuntimeOptions& options = {});

  ThreadPool pool;
  const Isa isa;
  const bool exact;
  const std::optional<size_t> activation_bits;
  /// Where models run. Null for the CPU.
  const std::shared_ptr<device::Backend> backend;
};

}  // namespace bitfold
