#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "hub/settings.h"

namespace bitfold {

/// Takes a body piece by piece, with each piece's place in the whole resource, and returns false to hang up.
/// It is also given empty pieces while the line is quiet, so that it can throw to cancel.
using BodySink = FunctionRef<bool(uint64_t offset, std::string_view piece)>;

struct HttpResponse {
  long status = 0;            ///< 0 if no server answered
  std::string failure;        ///< why the exchange broke off; empty if it did not
  bool untrusted = false;     ///< the failure is about certificates, so a retry would not help
  std::string error_code;     ///< the Hub's name for a refusal: "GatedRepo"
  std::string error_message;  ///< and its own words for it
  std::string next_page;
  std::chrono::seconds retry_after{0};
  /// Of a whole file, in answer to HEAD. The Hub states them even as it redirects to where the file is kept.
  std::string etag;
  std::optional<int64_t> size;

  bool succeeded() const { return status == 200 || status == 206; }
};

/// Percent-encodes `text`, apart from the characters in `kept`.
std::string url_escape(std::string_view text, std::string_view kept = "");

/// Requests over connections that are kept open. For one thread at a time.
class HttpClient {
 public:
  explicit HttpClient(const HubSettings& settings);

  /// Follows redirects; only addresses under the endpoint are sent the token. `range` is empty or
  /// "first-last", and the server may ignore it. Only a successful response's body reaches `sink`.
  HttpResponse get(std::string url, const std::string& range, BodySink sink);
  /// Follows redirects only until a file's tag and size are known.
  HttpResponse head(std::string url);

 private:
  /// One request, with no redirect followed. `url` becomes where the answer points to, or empty.
  HttpResponse request(std::string& url, BodySink sink);

  const HubSettings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace bitfold
