// What the Hub's failures mean to a user.
#pragma once

#include <string>

#include "bitfold/error.h"
#include "hub/http.h"
#include "hub/hub.h"

namespace bitfold {

/// The model cannot be downloaded now, through no fault of its own. A cached copy may stand in.
class HubUnavailable : public Error {
 public:
  HubUnavailable(std::string_view subject, std::string_view why, std::string_view remedy)
      : Error(subject, why, remedy), cause(why), fix(remedy) {}

  std::string cause;
  std::string fix;
};

/// Whether the request failed in a way that may pass.
bool is_transient(const HttpResponse& response);

/// Throws for a request that failed, for good or for the last time. `subject` is the model or its file.
[[noreturn]] void fail_request(const std::string& subject, const HubName& name, const HttpResponse& response,
                               const HubSettings& settings);

}  // namespace bitfold
