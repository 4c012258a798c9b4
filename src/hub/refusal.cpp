#include "hub/refusal.h"

#include <fmt/core.h>

#include "base/strings.h"

namespace bitfold {
namespace {

struct Explanation {
  std::string cause;
  std::string fix;
};

std::string_view how_to_log_in(const HubSettings& settings) {
  return settings.withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN and log in"
                                  : "set HF_TOKEN or run `hf auth login`";
}

Explanation explain_outage(const HttpResponse& response, const HubSettings& settings) {
  if (response.untrusted) {
    return {fmt::format("the Hub's certificate cannot be checked ({})", response.failure),
            "set SSL_CERT_FILE to a bundle with your network's certificate authority"};
  }
  if (response.status == 429) {
    const auto seconds = static_cast<double>(response.retry_after.count());
    return {"the Hub is limiting your requests (HTTP 429)",
            fmt::format("wait {}, or {}", seconds > 0 ? format_duration(seconds) : "a few minutes",
                        how_to_log_in(settings))};
  }
  if (response.failure.empty())
    return {fmt::format("the Hub is failing (HTTP {})", response.status), "try again later"};
  return {fmt::format("the connection to the Hub failed ({})", response.failure),
          "check the network and HF_ENDPOINT, then run this again: downloads resume"};
}

Explanation explain_refusal(const HubName& name, const HttpResponse& response, const HubSettings& settings) {
  const bool anonymous = settings.token.empty();
  const std::string_view log_in = how_to_log_in(settings);
  if (response.error_code == "GatedRepo") {
    return {anonymous ? "the model is gated" : "the model is gated, and your token has no access to it",
            fmt::format("ask for access at https://huggingface.co/{}, then {} as that user", name.repository,
                        log_in)};
  }
  if (response.error_message == "Access to this resource is disabled.") {
    return {"the Hub has disabled the model", "use another"};
  }
  if (response.status == 401 && !anonymous && response.error_code != "RepoNotFound") {
    return {"the Hub rejected your token",
            fmt::format("make a new one at https://huggingface.co/settings/tokens, then {}", log_in)};
  }
  // The Hub gives one answer for a private model and for none, so as not to reveal the former.
  if (response.status == 401 || response.status == 404) {
    return {anonymous ? "the Hub has no public model of that name"
                      : "the Hub has no model of that name that your token can read",
            fmt::format("check the spelling; for a private model, {} as a user with access", log_in)};
  }
  if (response.status == 403) {
    return {"the Hub denies access to that name (HTTP 403)",
            "check the spelling, and that your token and HF_ENDPOINT may read this model"};
  }
  return {fmt::format("the Hub answered HTTP {}", response.status), "check HF_ENDPOINT"};
}

/// The server's own words, unless they would show the token.
std::string quotation(const HttpResponse& response, const HubSettings& settings) {
  constexpr size_t kLongest = 500;
  const std::string& words = response.error_message;
  if (words.empty() || (!settings.token.empty() && contains(words, settings.token))) return "";
  return fmt::format(" (it says \"{}\")", words.substr(0, kLongest));
}

}  // namespace

bool is_transient(const HttpResponse& response) {
  if (response.status == 0 || response.succeeded()) return !response.failure.empty();
  return response.status == 408 || response.status == 429 ||
         (response.status >= 500 && response.status != 501);
}

void fail_request(const std::string& subject, const HubName& name, const HttpResponse& response,
                  const HubSettings& settings) {
  if (response.error_code == "RevisionNotFound") {
    throw Error(name.repository, fmt::format("the model has no revision \"{}\"", name.revision),
                "name one of its branches, tags or commits, or leave out the @ for the main branch");
  }
  const auto [cause, fix] =
      is_transient(response) ? explain_outage(response, settings) : explain_refusal(name, response, settings);
  throw HubUnavailable(subject, cause + quotation(response, settings), fix);
}

}  // namespace bitfold
