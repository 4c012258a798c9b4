#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

namespace bitfold {

enum class Device { Cpu, Cuda };

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

/// AddressSanitizer sees overruns only in memory that came from the heap.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kMapLargeBuffers = false;
#else
constexpr bool kMapLargeBuffers = true;
#endif

/// Zeroed host memory that starts on a cache line, and if it is large, on a huge page.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// An owned array of plain values, zeroed at first, that knows where it lives.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) : Buffer(allocate(size * sizeof(T)), size, Device::Cpu) {}
  Buffer(std::shared_ptr<std::byte> memory, size_t size, Device device)
      : memory_(std::move(memory)), size_(size), device_(device) {}

  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    device_ = other.device_;
    return *this;
  }

  T* data() { return reinterpret_cast<T*>(memory_.get()); }
  const T* data() const { return reinterpret_cast<const T*>(memory_.get()); }
  size_t size() const { return size_; }
  Device device() const { return device_; }
  T& operator[](size_t index) { return data()[index]; }
  const T& operator[](size_t index) const { return data()[index]; }

  /// For scratch space: the first `size` elements, growing (and forgetting the contents) if needed.
  std::span<T> scratch(size_t size) {
    if (size > size_) *this = Buffer(size);
    return {data(), size};
  }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t size_ = 0;
  Device device_ = Device::Cpu;
};

}  // namespace bitfold
