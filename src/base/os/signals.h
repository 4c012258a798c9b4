// These end the process, so they are part of the programs and not of the library.
#pragma once

namespace bitfold {

/// Ctrl-C, SIGTERM and SIGHUP end the program at once, wherever it is, but its partial and temporary files
/// are removed first. A file-size limit becomes an error like a full disk, and a mapped file that can no
/// longer be read ends the program with a message.
void handle_signals();

/// Ends the program as `signal` would have, so that a calling shell sees the cause.
[[noreturn]] void die_of(int signal);
/// Waits for no thread, and runs no destructor.
[[noreturn]] void exit_at_once(int status);

/// While one lives, Ctrl-C is only noted.
class InterruptTrap {
 public:
  /// With `second_one_kills`, two within a second end the program.
  explicit InterruptTrap(bool second_one_kills);
  InterruptTrap(const InterruptTrap&) = delete;
  InterruptTrap& operator=(const InterruptTrap&) = delete;
  ~InterruptTrap();

  static bool is_pending();
  /// The same, and forgets it.
  static bool take();

 private:
  void (*previous_handler_)(int);
};

}  // namespace bitfold
