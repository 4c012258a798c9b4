#include "base/os/signals.h"

#include <atomic>
#include <csignal>
#include <string_view>
#include <thread>

#include <semaphore.h>
#include <unistd.h>

#include "base/os/temporary.h"

namespace bitfold {
namespace {

// A handler may do next to nothing, so it only wakes a thread that can.
std::atomic<int> received_signal = 0;
sem_t signal_arrived;

void on_stop_signal(int signal) {
  std::signal(signal, SIG_DFL);  // a second one does not wait for the files
  received_signal = signal;
  sem_post(&signal_arrived);
}

void await_stop_signal() {
  while (sem_wait(&signal_arrived) != 0) continue;
  die_of(received_signal);
}

void on_bus_error(int /*signal*/) {
  constexpr std::string_view kMessage =
      "bitfold: a weights file: it was cut short while in use, or its disk failed; check it, then try "
      "again\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(1);
}

std::atomic<bool> interrupt_pending = false;
std::atomic<bool> second_interrupt_kills = false;
std::atomic<int64_t> last_interrupt_ms = 0;

void on_trapped_interrupt(int signal) {
  interrupt_pending = true;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (now_ms - last_interrupt_ms.exchange(now_ms) >= 1000 || !second_interrupt_kills) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void handle_signals() {
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, on_bus_error);
  sem_init(&signal_arrived, 0, 0);
  std::thread(await_stop_signal).detach();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // One that is ignored, as under nohup, stays so.
    if (std::signal(signal, on_stop_signal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void die_of(int signal) {
  Temporary::abandon_all();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  _exit(128 + signal);  // a container's first process is deaf to signals that it does not handle
}

void exit_at_once(int status) { _exit(status); }

InterruptTrap::InterruptTrap(bool second_one_kills) {
  second_interrupt_kills = second_one_kills;
  previous_handler_ = std::signal(SIGINT, on_trapped_interrupt);
}

InterruptTrap::~InterruptTrap() { std::signal(SIGINT, previous_handler_); }

bool InterruptTrap::is_pending() { return interrupt_pending; }
bool InterruptTrap::take() { return interrupt_pending.exchange(false); }

}  // namespace bitfold
