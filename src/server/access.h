#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http_server.h"
#include "server/parameters.h"

namespace bitfold::server {

/// Who may use the server. Any web page can make its visitor's browser send requests to a loopback address,
/// and can read the answers if it points its own name there. The Origin and Host headers give both away.
class Access {
 public:
  struct Rules {
    /// If empty, none is needed.
    std::string key;
    /// Off loopback, a header is checked only if its list is not empty.
    bool on_loopback = true;
    /// Besides the loopback names. "*" allows any.
    std::vector<std::string> hosts{};
    std::vector<std::string> origins{};
  };

  /// Throws UsageError for an entry that no header could match.
  explicit Access(Rules rules);

  std::optional<ApiError> refusal_of_stranger(const HttpRequest& head) const;
  bool has_key(const HttpRequest& head) const;
  /// What lets a page of an allowed origin read the response. Empty for any other request.
  std::string cors_headers(const HttpRequest& head) const;
  /// The answer to a browser that asks whether a page may send its request.
  HttpResponse preflight(const HttpRequest& head) const;

 private:
  bool lists_origin(const HttpRequest& head) const;

  Rules rules_;
};

}  // namespace bitfold::server
