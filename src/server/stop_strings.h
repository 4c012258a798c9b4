#pragma once

#include <span>
#include <string>
#include <string_view>

namespace bitfold::server {

/// Cuts a text, which arrives in pieces, before the first stop string to be completed. The result does not
/// depend on where the pieces break, and if they and the stop strings are valid UTF-8, so is all that comes
/// out.
class StopStrings {
 public:
  /// None may be empty, and they must outlive this.
  explicit StopStrings(std::span<const std::string> stops) : stops_(stops) {}

  /// The text that is now sure to come before any stop string.
  std::string push(std::string_view piece);
  /// What was held back as the start of a stop string that never came.
  std::string finish() { return std::move(held_); }

  bool found() const { return found_; }

 private:
  std::span<const std::string> stops_;
  std::string held_;
  bool found_ = false;
};

}  // namespace bitfold::server
