#include "hub/http.h"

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
constexpr long kConnectSeconds = 10;
/// Slower than this, in bytes a second, counts as stalled.
constexpr long kSlowestRate = 100;
constexpr size_t kLongestIgnoredBody = 1 << 20;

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
        .next_page = next_page(header(curl_, "Link")),
        .retry_after = std::chrono::seconds(info<curl_off_t>(curl_, CURLINFO_RETRY_AFTER)),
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
  CURL* curl = curl_.get();
  const std::string authorization = "Authorization: Bearer " + settings_.token;
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> credentials(
      settings_.token.empty() ? nullptr : curl_slist_append(nullptr, authorization.c_str()),
      curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());

  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    // The slash matters: without it, "https://huggingface.co.example" would pass.
    const bool at_endpoint = url.starts_with(settings_.endpoint + "/");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, at_endpoint ? credentials.get() : nullptr);
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    HttpResponse response = Exchange(curl, sink).perform();
    const char* location = info<char*>(curl, CURLINFO_REDIRECT_URL);
    if (location == nullptr) return response;
    url = location;
  }
  return {.failure = "too many redirects"};
}

}  // namespace bitfold
