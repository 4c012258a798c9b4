#pragma once

namespace bitfold::cli {

/// Ctrl-C, SIGTERM and SIGHUP end the program at once, wherever it is, but its partial and temporary files
/// are removed first. A file-size limit becomes an error like a full disk, and a mapped file that can no
/// longer be read ends the program with a message.
void handle_signals();

/// Ends the program as `signal` would have, so that a calling shell sees the cause.
[[noreturn]] void die_of(int signal);

}  // namespace bitfold::cli
