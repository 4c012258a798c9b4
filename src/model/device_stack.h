#pragma once

#include <memory>
#include <span>

#include "model/block.h"

namespace bitfold {

namespace device {
class Stack;
}

/// Runs all of a decoder's blocks on the device that holds their Linears.
class DeviceStack {
 public:
  /// `blocks` must outlive the stack.
  DeviceStack(const DecoderConfig& config, std::span<const Block> blocks, device::Backend& backend);

  /// As `Block::apply` of each in turn, except that rows before `first_wanted` are left as they are.
  void apply(Floats hidden, const Batch& batch, size_t first_wanted);

 private:
  std::shared_ptr<device::Stack> stack_;
};

}  // namespace bitfold
