#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "base/os/process.h"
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
  if (const auto home = home_folder_of("")) return *home;
  throw Error("the Hugging Face cache", "there is no home folder to keep it in", "set HF_HOME");
}

/// Replaces `$NAME` and `${NAME}`, unless there is no such variable.
std::string expand_variables(std::string_view text) {
  const auto is_of_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  std::string expanded;
  for (size_t dollar = text.find('$'); dollar != text.npos; dollar = text.find('$')) {
    expanded += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    const bool braced = text.starts_with('{') && contains(text, "}");
    const size_t length =
        braced ? text.find('}') + 1 : std::ranges::find_if_not(text, is_of_name) - text.begin();
    const std::string spelled(text.substr(0, length));
    const char* value = std::getenv((braced ? spelled.substr(1, length - 2) : spelled).c_str());
    expanded += value != nullptr ? value : '$' + spelled;
    text.remove_prefix(length);
  }
  return expanded.append(text);
}

/// Replaces a leading `~` or `~user`.
std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  if (end == 1) return user_home().string() + path.substr(end);
  const std::optional<std::string> home = home_folder_of(path.substr(1, end - 1));
  return home ? *home + path.substr(end) : path;
}

/// Expands what a Dockerfile, a service's unit or a quoted assignment leaves as it is.
std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const auto value = variable(names);
  if (!value) return std::nullopt;
  return expand_home(expand_variables(*value));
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
  if (!is_readable(file)) return "";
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
  settings.withholds_token = is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}).value_or(""));
  if (!settings.withholds_token) settings.token = find_token(home);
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
