#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold::server {

/// Cuts a text, which arrives in pieces, before the first stop string to be completed. The result does not
/// depend on where the pieces break, and if they and the stop strings are valid UTF-8, so is the output.
class StopStrings {
 public:
  /// None may be empty, and they must outlive this.
  explicit StopStrings(std::span<const std::string> stops) : stops_(stops) {}

  /// The text that is now sure to come before any stop string.
  std::string push(std::string_view piece);
  /// The same for the spelling of a special token, which never comes out. It counts only if a stop string
  /// holds the whole of it.
  std::string push_unseen(std::string_view spelling);
  /// What was held back as the start of a stop string that never came.
  std::string finish() { return found_ ? "" : release(held_.size()); }

  bool found() const { return found_; }

 private:
  std::string add(std::string_view piece, bool is_seen);
  /// Takes the first `count` bytes out of what is held, and returns those that are seen.
  std::string release(size_t count);

  std::span<const std::string> stops_;
  std::string held_;
  std::vector<bool> is_seen_;  ///< for each byte that is held
  bool found_ = false;
};

}  // namespace bitfold::server
