#pragma once

#include "base/json/json_view.h"
#include "bitfold/error.h"

namespace bitfold {

/// The file may well be sound, but it asks for something that bitfold does not implement. `verify` takes any
/// other Error for damage.
class Unsupported : public Error {
 public:
  using Error::Error;
  explicit Unsupported(const Error& error) : Error(error) {}
};

/// As `JsonView::fail`, but throws Unsupported.
[[noreturn]] inline void refuse_unsupported(const JsonView& value, std::string_view cause,
                                            std::string_view fix) {
  try {
    value.fail(cause, fix);
  } catch (const Error& error) {
    throw Unsupported(error);
  }
}

}  // namespace bitfold
