#include "hub/http.h"

#include <algorithm>
#include <array>
#include <exception>
#include <optional>

#include <curl/curl.h>
#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "bitfold/version.h"

namespace bitfold {
namespace {

constexpr int kMostRedirects = 10;
constexpr const char* kTooManyRedirects = "too many redirects";
constexpr long kConnectSeconds = 10;
/// Slower than this, in bytes a second, counts as stalled.
constexpr long kSlowestRate = 100;
constexpr size_t kLongestIgnoredBody = 1 << 20;
constexpr int64_t kLongestAskedPause = 86'400;

CURL* open_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw Error("libcurl", "it cannot start", "reinstall it");
  return curl;
}

template <class Value>
Value info(CURL* curl, CURLINFO what) {
  Value value{};
  curl_easy_getinfo(curl, what, &value);
  return value;
}

std::string header(CURL* curl, const char* name) {
  curl_header* found = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::string_view between(std::string_view text, char opening, char closing) {
  const size_t start = text.find(opening);
  if (start == text.npos) return {};
  text.remove_prefix(start + 1);
  return text.substr(0, text.find(closing));
}

/// From `Link: <address>; rel="next"`.
std::string next_page(std::string_view links) {
  for (const std::string_view link : split(links, ',')) {
    if (contains(link, "rel=\"next\"")) return std::string(between(link, '<', '>'));
  }
  return "";
}

/// `RateLimit: "api";r=0;t=55` says that no request remains for the next 55 seconds, rounded down.
std::chrono::seconds asked_pause(CURL* curl) {
  std::string limit = header(curl, "RateLimit");
  std::erase(limit, ' ');
  const size_t spent = limit.find(";r=0;t=");
  if (info<long>(curl, CURLINFO_RESPONSE_CODE) == 429 && spent != limit.npos) {
    const std::string_view rest = std::string_view(limit).substr(limit.find("t=", spent) + 2);
    const std::optional<int64_t> seconds = parse_integer(rest.substr(0, rest.find_first_of(";,")));
    if (seconds) return std::chrono::seconds(std::min(*seconds, kLongestAskedPause) + 1);
  }
  return std::chrono::seconds(
      std::min<int64_t>(info<curl_off_t>(curl, CURLINFO_RETRY_AFTER), kLongestAskedPause));
}

/// From `W/"tag"`, `"tag"` or a bare one.
std::string entity_tag(const std::string& value) {
  return contains(value, "\"") ? std::string(between(value, '"', '"')) : value;
}

/// One request and its response, with no redirect followed.
class Exchange {
 public:
  Exchange(CURL* curl, BodySink sink) : curl_(curl), sink_(sink) {}

  HttpResponse perform() {
    std::array<char, CURL_ERROR_SIZE> explanation{};
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, explanation.data());
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl_, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 0L);
    const CURLcode code = curl_easy_perform(curl_);
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 1L);
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, nullptr);
    if (thrown_) std::rethrow_exception(thrown_);

    HttpResponse response{
        .status = info<long>(curl_, CURLINFO_RESPONSE_CODE),
        .untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE,
        .error_code = header(curl_, "X-Error-Code"),
        .error_message = header(curl_, "X-Error-Message"),
        .next_page = next_page(header(curl_, "Link")),
        .retry_after = asked_pause(curl_),
    };
    if (code != CURLE_OK && !hung_up_) {
      response.failure = explanation[0] != '\0' ? explanation.data() : curl_easy_strerror(code);
    }
    return response;
  }

 private:
  static size_t on_body(char* data, size_t /*one*/, size_t size, void* self) {
    return static_cast<Exchange*>(self)->deliver({data, size}) ? size : 0;
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Exchange*>(self)->deliver({}) ? 0 : 1;
  }

  /// An exception cannot cross libcurl's frames, so it waits in `thrown_`.
  bool deliver(std::string_view piece) noexcept {
    try {
      hung_up_ = hung_up_ || !(piece.empty() ? sink_(0, piece) : take(piece));
    } catch (...) {
      thrown_ = std::current_exception();
      hung_up_ = true;
    }
    return !hung_up_;
  }

  bool take(std::string_view piece) {
    const uint64_t earlier = received_;
    received_ += piece.size();
    const auto status = info<long>(curl_, CURLINFO_RESPONSE_CODE);
    if (status == 200) return sink_(earlier, piece);
    // Reading a redirect or an error page to its end keeps the connection open.
    if (status != 206) return received_ <= kLongestIgnoredBody;
    if (earlier == 0) range_start_ = parse_integer(between(header(curl_, "Content-Range"), ' ', '-'));
    return range_start_ && sink_(*range_start_ + earlier, piece);
  }

  CURL* curl_;
  BodySink sink_;
  uint64_t received_ = 0;
  std::optional<int64_t> range_start_;
  bool hung_up_ = false;
  std::exception_ptr thrown_;
};

}  // namespace

std::string url_escape(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
  std::string escaped;
  for (const char letter : text) {
    const bool plain = kUnreserved.find(letter) != text.npos || kept.find(letter) != text.npos;
    escaped += plain ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<uint8_t>(letter));
  }
  return escaped;
}

HttpClient::HttpClient(const HubSettings& settings)
    : settings_(settings), curl_(open_handle(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("bitfold/{}", version()).c_str());
  // A redirect may lead neither to a local file nor from HTTPS to plain HTTP.
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                   settings.endpoint.starts_with("http:") ? "http,https" : "https");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, kSlowestRate);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(settings.stall_limit.count()));
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
}

HttpResponse HttpClient::get(std::string url, const std::string& range, BodySink sink) {
  curl_easy_setopt(curl_.get(), CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(curl_.get(), CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    HttpResponse response = request(url, sink);
    if (url.empty()) return response;
  }
  return {.failure = kTooManyRedirects};
}

HttpResponse HttpClient::head(std::string url) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_RANGE, nullptr);
  std::string linked_tag;  // the storage's own tag is no hash of the contents
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    HttpResponse response =
        request(url, [](uint64_t /*offset*/, std::string_view /*piece*/) { return true; });
    if (linked_tag.empty()) linked_tag = header(curl, "X-Linked-ETag");
    response.etag = entity_tag(linked_tag.empty() ? header(curl, "ETag") : linked_tag);
    response.size = parse_integer(header(curl, "X-Linked-Size"));
    if (url.empty()) {
      if (!response.size) response.size = parse_integer(header(curl, "Content-Length"));
      return response;
    }
    if (response.size && !response.etag.empty())
      return {.status = 200, .etag = response.etag, .size = response.size};
  }
  return {.failure = kTooManyRedirects};
}

HttpResponse HttpClient::request(std::string& url, BodySink sink) {
  CURL* curl = curl_.get();
  // The slash matters: without it, "https://huggingface.co.example" would pass.
  const bool sends_token = !settings_.token.empty() && url.starts_with(settings_.endpoint + "/");
  const std::string authorization = "Authorization: Bearer " + settings_.token;
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> credentials(
      sends_token ? curl_slist_append(nullptr, authorization.c_str()) : nullptr, curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, credentials.get());
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  HttpResponse response = Exchange(curl, sink).perform();
  const char* location = info<char*>(curl, CURLINFO_REDIRECT_URL);
  url = location != nullptr ? location : "";
  return response;
}

}  // namespace bitfold
