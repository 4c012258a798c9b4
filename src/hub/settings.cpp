#include "hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include <pwd.h>
#include <unistd.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

/// The first of the variables that is set and not blank.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !trim(value).empty()) return std::string(trim(value));
  }
  return std::nullopt;
}

fs::path user_home() {
  if (const auto home = variable({"HOME"})) return *home;
  if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
  throw Error("the Hugging Face cache", "there is no home folder to keep it in", "set HF_HOME");
}

/// Expands a leading `~`, which a Dockerfile or a quoted assignment leaves as it is.
std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const auto value = variable(names);
  if (!value) return std::nullopt;
  if (*value == "~" || value->starts_with("~/")) return user_home().string() + value->substr(1);
  return *value;
}

fs::path hugging_face_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  if (const auto caches = path_variable({"XDG_CACHE_HOME"})) return *caches / "huggingface";
  return user_home() / ".cache" / "huggingface";
}

/// `token`, unless it could not travel in an HTTP header.
std::string checked_token(std::string_view token, std::string_view origin) {
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw Error(origin, "it holds characters that no access token has",
                "copy the token again from https://huggingface.co/settings/tokens");
  }
  return std::string(token);
}

std::string find_token(const fs::path& home) {
  if (const auto token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    return checked_token(*token, "HF_TOKEN");
  }
  const fs::path file = path_variable({"HF_TOKEN_PATH"}).value_or(home / "token");
  // In a shared HF_HOME the file may be another user's, and public models need no token.
  if (access(file.c_str(), R_OK) != 0) return "";
  return checked_token(trim(read_text(file)), file.string());
}

std::string checked_endpoint(std::string endpoint) {
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    throw Error("HF_ENDPOINT", "it is not a web address", "start it with https://, or unset it");
  }
  return endpoint;
}

bool is_true(std::string_view value) {
  const std::string word = ascii_lower(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home = hugging_face_home();
  HubSettings settings;
  settings.endpoint = checked_endpoint(variable({"HF_ENDPOINT"}).value_or(settings.endpoint));
  settings.token = find_token(home);
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub");
  settings.offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  settings.ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or("");
  settings.ca_folder = variable({"SSL_CERT_DIR"}).value_or("");
  if (const auto seconds = parse_integer(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or(""))) {
    settings.stall_limit = std::chrono::seconds(std::clamp<int64_t>(*seconds, 1, 3600));
  }
  return settings;
}

}  // namespace bitfold
