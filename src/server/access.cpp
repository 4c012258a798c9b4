#include "server/access.h"

#include <algorithm>

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/crypto.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::server {
namespace {

constexpr std::string_view kAny = "*";
constexpr std::string_view kAfterScheme = "://";

/// "host:port" of "scheme://host:port". Empty for the origin "null".
std::string_view authority_of(std::string_view origin) {
  const size_t scheme_end = origin.find(kAfterScheme);
  return scheme_end == origin.npos ? "" : origin.substr(scheme_end + kAfterScheme.size());
}

/// Without the port, and in lower case. An IPv6 address keeps its brackets.
std::string host_of(std::string_view authority) {
  if (authority.find_first_of("@/\\?#") != authority.npos) return {};
  return ascii_lower(authority.substr(0, authority.ends_with(']') ? authority.npos : authority.rfind(':')));
}

bool is_loopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return host.starts_with("127.");
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]";
}

bool lists(const std::vector<std::string>& allowed, std::string_view name) {
  return std::ranges::any_of(allowed,
                             [&](const std::string& entry) { return entry == name || entry == kAny; });
}

ApiError foreign_origin(std::string_view origin) {
  return {403,
          fmt::format("pages from {0} may not use this server; to let them, serve with --allow-origin {0}",
                      origin),
          "origin_not_allowed"};
}

}  // namespace

Access::Access(Rules rules) : rules_(std::move(rules)) {
  for (std::string& host : rules_.hosts) {
    if (host != kAny && (host.empty() || host.find_first_of("/*, ") != host.npos)) {
      throw UsageError("--allow-host " + host, "it is not a host's name",
                       "give one like llm.example.com, or *");
    }
    host = host_of(host);
  }
  for (std::string& origin : rules_.origins) {
    if (origin.ends_with('/')) origin.pop_back();
    const std::string_view authority = authority_of(origin);
    if (origin != kAny && (authority.empty() || authority.find_first_of("/*, ") != authority.npos)) {
      throw UsageError("--allow-origin " + origin, "it is not an origin",
                       "give one like http://localhost:3000, or *");
    }
    origin = ascii_lower(origin);
  }
}

std::optional<ApiError> Access::refusal_of_stranger(const HttpRequest& head) const {
  const std::string host = host_of(head.host);
  const bool checks_host = !head.host.empty() && (rules_.on_loopback || !rules_.hosts.empty());
  if (checks_host && !is_loopback(host) && !lists(rules_.hosts, host)) {
    return ApiError(
        403,
        fmt::format("this server is not called {0}; to answer to that name, serve with --allow-host {0}",
                    host),
        "host_not_allowed");
  }
  const bool checks_origin = !head.origin.empty() && (rules_.on_loopback || !rules_.origins.empty());
  const std::string_view page = authority_of(head.origin);
  const bool is_own = is_loopback(host_of(page)) || (!page.empty() && page == head.host);
  if (checks_origin && !is_own && !lists_origin(head)) return foreign_origin(head.origin);
  return std::nullopt;
}

bool Access::has_key(const HttpRequest& head) const {
  const std::string& key = rules_.key;
  if (key.empty()) return true;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view header = head.authorization;
  if (ascii_lower(header.substr(0, kScheme.size())) != kScheme) return false;
  const std::string_view given = trim(header.substr(kScheme.size()));
  return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
}

bool Access::lists_origin(const HttpRequest& head) const {
  return !head.origin.empty() && lists(rules_.origins, ascii_lower(head.origin));
}

std::string Access::cors_headers(const HttpRequest& head) const {
  if (!lists_origin(head)) return {};
  return fmt::format(
      "Access-Control-Allow-Origin: {}\r\nAccess-Control-Expose-Headers: Retry-After\r\nVary: Origin\r\n",
      head.origin);
}

HttpResponse Access::preflight(const HttpRequest& head) const {
  if (!lists_origin(head)) return {403, foreign_origin(head.origin).json()};
  return {200, "{}",
          fmt::format("Access-Control-Allow-Methods: GET, POST\r\n"
                      "Access-Control-Allow-Headers: {}\r\n"
                      "Access-Control-Allow-Private-Network: true\r\n"
                      "Access-Control-Max-Age: 600\r\n",
                      head.intended_headers)};
}

}  // namespace bitfold::server
