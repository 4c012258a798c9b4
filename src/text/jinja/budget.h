// A template comes from a stranger, so all that it does is paid for out of a budget.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold::jinja {

constexpr size_t kMaxSourceBytes = 250'000;
constexpr size_t kMaxOutputBytes = 8'000'000;
constexpr size_t kMaxLiveBytes = 64'000'000;
/// A step is about the work of evaluating one node.
constexpr size_t kMaxSteps = 10'000'000;
/// Of brackets and blocks in the source.
constexpr size_t kMaxNesting = 100;
/// Of syntax trees, of values, and of evaluation through macros. It bounds all recursion, destructors' too.
constexpr size_t kMaxDepth = 500;

/// What one step pays for: bytes that are only copied or compared, and bytes that are looked at one by one.
constexpr size_t kCopiedBytesPerStep = 256;
constexpr size_t kReadBytesPerStep = 8;

/// Thrown by code that does not know the template's name or line. `Template` makes an Error of it.
struct Failure {
  std::string cause;
  std::string_view fix;
  bool is_unsupported = false;
};

/// The template is wrong, or does not suit the messages: Jinja would fail too.
[[noreturn]] void fail(std::string cause);
[[noreturn]] void fail_syntax(std::string cause);
/// `what` is valid Jinja that this interpreter lacks.
[[noreturn]] void fail_unsupported(std::string_view what);
[[noreturn]] void fail_limit(std::string_view verb, size_t limit, std::string_view unit);
/// In quotes, and cut short if it is long.
std::string quoted(std::string_view text);

/// Meters this thread for as long as it lives. Without one, everything is free.
class Budget {
 public:
  Budget() { current_ = this; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current_ = nullptr; }

  static void spend(size_t steps = 1) {
    if (current_ == nullptr) return;
    if (steps > current_->steps_left_) fail_limit("takes", kMaxSteps, "steps");
    current_->steps_left_ -= steps;
  }

  static void claim(size_t bytes);
  static void release(size_t bytes) noexcept;

 private:
  static inline thread_local Budget* current_ = nullptr;

  size_t steps_left_ = kMaxSteps;
  size_t bytes_left_ = kMaxLiveBytes;
};

/// Asks the budget before each allocation, so that no operation has to foresee the size of its result.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>& /*other*/) {}

  T* allocate(size_t count) {
    Budget::claim(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }

  void deallocate(T* memory, size_t count) noexcept {
    std::allocator<T>().deallocate(memory, count);
    Budget::release(count * sizeof(T));
  }

  bool operator==(const Metered&) const = default;
};

template <class T>
using Vector = std::vector<T, Metered<T>>;
/// Always valid UTF-8.
using Text = std::basic_string<char, std::char_traits<char>, Metered<char>>;

/// Counts one level of a recursion.
class Descent {
 public:
  Descent(size_t& depth, size_t limit) : depth_(depth) {
    if (depth_ == limit) fail_limit("nests", limit, "levels deep");
    ++depth_;
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  size_t& depth_;
};

}  // namespace bitfold::jinja
