#include "base/os/terminal.h"

#include <array>
#include <cerrno>

#include <poll.h>
#include <unistd.h>

#include "base/os/file.h"

namespace bitfold {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

bool read_some_input(std::string& unread) {
  constexpr int kPatienceMs = 200;  // the signal may have come just before the wait, or to another thread
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&input, 1, kPatienceMs) <= 0) return true;
  std::array<char, 1 << 16> chunk;
  const ssize_t count = read(STDIN_FILENO, chunk.data(), chunk.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) throw_file_error("standard input", "read", errno);
  if (count > 0) unread.append(chunk.data(), count);
  return count != 0;
}

}  // namespace bitfold
