// Fibers start with setcontext, and then switch with the compiler's own setjmp, which makes no system call.
// AddressSanitizer is told of each switch, and does not instrument this file.
#include "cuda/stand_in/threads.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <deque>
#include <numeric>

#include <ucontext.h>

#include "base/float16.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the sanitizer's interface
extern "C" void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t size);
extern "C" void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, size_t* old_size);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace bitfold::cuda::stand_in {
namespace {

constexpr size_t kLanes = 32;
constexpr size_t kStackBytes = size_t{64} << 10;

/// What every lane of a warp brings to an instruction that they run together.
using Shares = std::array<void*, kLanes>;
using WarpInstruction = void (*)(const Shares&);

enum class State { Running, AtWarp, AtBlock, Waiting, Done };

struct Fiber {
  void* registers[5]{};
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  std::unique_ptr<std::byte[]> own_stack;

  State state = State::Done;
  bool awaited = false;
  WarpInstruction instruction = nullptr;
  void* share = nullptr;
};

Fiber scheduler;
std::deque<Fiber> fibers;
Fiber* current = nullptr;
const std::function<void()>* current_kernel = nullptr;
std::byte* block_memory = nullptr;
bool has_progressed = false;

[[gnu::noinline]] void jump(Fiber& to, void (*start)()) {
  if (start == nullptr) __builtin_longjmp(to.registers, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = to.own_stack.get(), .ss_size = kStackBytes};
  makecontext(&context, start, 0);
  setcontext(&context);
}

/// `start` is for a fiber that has not run before.
[[gnu::noinline]] void switch_fiber(Fiber& from, Fiber& to, void (*start)() = nullptr) {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (__builtin_setjmp(from.registers) == 0) jump(to, start);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void stop_at(State state) {
  current->state = state;
  switch_fiber(*current, scheduler);
}

[[noreturn]] void run_fiber() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  while (true) {
    current->awaited = false;
    (*current_kernel)();
    require(current->awaited, "every thread must await earlier kernels");
    stop_at(State::Done);
  }
}

void resume(size_t thread) {
  current = &fibers[thread];
  threadIdx.x = static_cast<uint32_t>(thread);
  if (current->own_stack) return switch_fiber(scheduler, *current);
  current->own_stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  current->stack = current->own_stack.get();
  current->stack_bytes = kStackBytes;
  switch_fiber(scheduler, *current, run_fiber);
}

/// Returns where the warp has stopped.
State run_warp(size_t first_thread) {
  while (true) {
    Shares shares{};
    size_t at_warp = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const Fiber& fiber = fibers[first_thread + lane];
      if (fiber.state != State::Done) resume(first_thread + lane);
      require(fiber.state == fibers[first_thread].state, "a warp's lanes must stop at the same place");
      if (fiber.state != State::AtWarp) continue;
      require(at_warp++ == lane && fiber.instruction == fibers[first_thread].instruction,
              "a warp's lanes must not diverge");
      shares[lane] = fiber.share;
    }
    if (at_warp == 0) return fibers[first_thread].state;
    require(at_warp == kLanes, "a shuffle or a tensor-core product needs every lane");
    fibers[first_thread].instruction(shares);
  }
}

void run_block(const Launch& shape, bool backwards) {
  std::vector<std::byte> memory(shape.shared_bytes, std::byte{0xFF});
  block_memory = memory.data();
  for (size_t thread = 0; thread < shape.threads; ++thread) fibers[thread].state = State::Running;
  const size_t warps = shape.threads / kLanes;
  const auto count = [&](State state) {
    size_t found = 0;
    for (size_t warp = 0; warp < warps; ++warp) found += fibers[warp * kLanes].state == state ? 1 : 0;
    return found;
  };
  while (count(State::Done) < warps) {
    has_progressed = count(State::Waiting) == 0;
    require(!has_progressed || count(State::Done) == 0, "every warp of a block must reach a barrier");
    const bool opens_barrier = has_progressed;
    for (size_t i = 0; i < warps; ++i) {
      const size_t first_thread = (backwards ? warps - 1 - i : i) * kLanes;
      if (!opens_barrier && fibers[first_thread].state != State::Waiting) continue;
      if (run_warp(first_thread) != State::Waiting) has_progressed = true;
    }
    require(has_progressed, "a block's warps must not all wait for one another");
  }
  block_memory = nullptr;
}

void meet_warp(WarpInstruction instruction, void* share) {
  current->instruction = instruction;
  current->share = share;
  stop_at(State::AtWarp);
}

struct Exchange {
  float given;
  int lane_mask;
  float taken;
};

void run_exchange(const Shares& shares) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    auto& own = *static_cast<Exchange*>(shares[lane]);
    own.taken = static_cast<Exchange*>(shares[lane ^ own.lane_mask])->given;
  }
}

template <class Sum>
struct Multiplication {
  Sum* sums;
  Fragments fragments;
};

/// Words t and 4 + t of 32 bytes of a line. The swizzle turns on the bits of their addresses.
uint64_t panel_fragment(const std::byte* panel, size_t line, size_t quarter) {
  const auto word = [&](size_t index) {
    const std::byte* plain = panel + 128 * line + 4 * index;
    const auto address = reinterpret_cast<uintptr_t>(plain);
    uint32_t bits = 0;
    std::memcpy(&bits, plain + static_cast<ptrdiff_t>((address ^ address / 128 % 8 * 16) - address),
                sizeof bits);
    return uint64_t{bits};
  };
  return word(quarter) | word(4 + quarter) << 32;
}

template <class Element, class Sum>
void run_multiplication(const Shares& shares) {
  constexpr size_t kQuarter = sizeof(uint64_t) / sizeof(Element);
  using Line = std::array<Sum, 4 * kQuarter>;
  const auto share_of = [&](size_t lane) -> auto& {
    return *static_cast<Multiplication<Sum>*>(shares[lane]);
  };
  std::array<Line, 16> rows;
  std::array<Line, 8> columns;
  const auto spread = [](uint64_t bits, size_t lane, Line& line) {
    std::ranges::transform(std::bit_cast<std::array<Element, kQuarter>>(bits), &line[lane % 4 * kQuarter],
                           [](Element element) { return static_cast<Sum>(element); });
  };
  for (size_t lane = 0; lane < kLanes; ++lane) {
    spread(share_of(lane).fragments.rows[0], lane, rows[lane / 4]);
    spread(share_of(lane).fragments.rows[1], lane, rows[lane / 4 + 8]);
  }
  const std::byte* panel = share_of(0).fragments.panel;
  for (size_t eight = 0; eight < (panel != nullptr ? 16 : 1); ++eight) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      spread(panel != nullptr ? panel_fragment(panel, 8 * eight + lane / 4, lane % 4)
                              : share_of(lane).fragments.column,
             lane, columns[lane / 4]);
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
      for (size_t i = 0; i < 4; ++i) {
        const Line& row = rows[lane / 4 + i / 2 * 8];
        share_of(lane).sums[4 * eight + i] +=
            std::inner_product(row.begin(), row.end(), columns[lane % 4 * 2 + i % 2].begin(), Sum{});
      }
    }
  }
}

}  // namespace

void run(const Launch& shape, const std::function<void()>& kernel) {
  if (fibers.size() < shape.threads) fibers.resize(shape.threads);
  current_kernel = &kernel;
  blockDim = {static_cast<uint32_t>(shape.threads), 1};
  gridDim = {static_cast<uint32_t>(shape.blocks), static_cast<uint32_t>(shape.block_rows)};
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(shape, blockIdx.x % 2 == 1);
  }
}

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "stand-in: %s\n", rule);
  std::abort();
}

std::byte* shared_memory() { return block_memory; }
void note_awaited() { current->awaited = true; }
void meet_block() { stop_at(State::AtBlock); }

void let_others_run() { stop_at(State::Waiting); }
void note_progress() { has_progressed = true; }

void require_whole_copy(const std::byte* address, int bytes) {
  require(bytes > 0 && (reinterpret_cast<uintptr_t>(address) | bytes) % 16 == 0,
          "the copy engine takes multiples of 16 bytes");
}

float exchange(float value, int lane_mask) {
  Exchange share{value, lane_mask};
  meet_warp(run_exchange, &share);
  return share.taken;
}

void multiply(int* sums, const Fragments& fragments) {
  Multiplication<int> share{sums, fragments};
  meet_warp(run_multiplication<int8_t, int>, &share);
}

void multiply(float* sums, const Fragments& fragments) {
  Multiplication<float> share{sums, fragments};
  meet_warp(run_multiplication<Float16, float>, &share);
}

}  // namespace bitfold::cuda::stand_in
