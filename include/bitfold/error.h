#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "bitfold/export.h"

namespace bitfold {

/// Everything that bitfold throws. The message reads "subject: cause; fix".
class BITFOLD_API Error : public std::runtime_error {
 public:
  /// `subject` is the file, model or option at fault. `cause` and `fix` are lower-case clauses.
  Error(std::string_view subject, std::string_view cause, std::string_view fix);
};

/// The call itself is wrong, whatever the files hold: an unknown option, or a value out of range.
class BITFOLD_API UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace bitfold
