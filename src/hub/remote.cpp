#include "hub/remote.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"

namespace bitfold {
namespace {

using std::chrono::milliseconds;

constexpr size_t kLongestPage = 8'000'000;
constexpr size_t kMostPages = 200;
constexpr size_t kMostFiles = 100'000;
constexpr std::string_view kLogIn = "set HF_TOKEN or run `hf auth login`";

/// Whether the request failed in a way that may pass.
bool is_transient(const HttpResponse& response) {
  if (response.status == 0 || response.succeeded()) return !response.failure.empty();
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

/// Counts the failures in a row, and pauses after each.
class Backoff {
 public:
  Backoff(const HubSettings& settings, std::string subject, int attempts)
      : settings_(settings), subject_(std::move(subject)), attempts_(attempts) {}

  void reset() { failures_ = 0; }

  /// Throws instead when the attempts are spent. `while_waiting` may throw to cancel.
  void pause_after(const HttpResponse& response, FunctionRef<void()> while_waiting) {
    if (response.untrusted || ++failures_ >= attempts_) give_up(response);
    const milliseconds doubled = settings_.first_pause * (1 << std::min(failures_ - 1, 16));
    const milliseconds asked =
        std::clamp<std::chrono::seconds>(response.retry_after, {}, std::chrono::hours(1));
    constexpr milliseconds kSlice{100};
    for (auto left = std::min(std::max(doubled, asked), settings_.longest_pause); left.count() > 0;
         left -= kSlice) {
      std::this_thread::sleep_for(std::min(left, kSlice));
      while_waiting();
    }
  }

 private:
  [[noreturn]] void give_up(const HttpResponse& response) const {
    if (response.untrusted) {
      throw HubUnreachable(subject_,
                           fmt::format("the Hub's certificate cannot be checked ({})", response.failure),
                           "set SSL_CERT_FILE to a bundle with your network's certificate authority");
    }
    if (response.status == 429) {
      throw HubUnreachable(subject_, "the Hub is limiting your requests (HTTP 429)",
                           fmt::format("wait a few minutes, or {}", kLogIn));
    }
    if (response.failure.empty()) {
      throw HubUnreachable(subject_, fmt::format("the Hub is failing (HTTP {})", response.status),
                           "try again later");
    }
    throw HubUnreachable(subject_, fmt::format("the connection to the Hub failed ({})", response.failure),
                         "check the network and HF_ENDPOINT, then run this again: downloads resume");
  }

  const HubSettings& settings_;
  std::string subject_;
  int attempts_;
  int failures_ = 0;
};

}  // namespace

RemoteRepository::RemoteRepository(HubName name, const HubSettings& settings)
    : name_(std::move(name)), settings_(settings), http_(settings) {}

std::string RemoteRepository::resolve(int attempts) {
  if (is_commit_hash(name_.revision)) return name_.revision;
  const JsonView commit = parse(get_page(api_url("revision", name_.revision), attempts)).at("sha");
  if (!is_commit_hash(commit.string())) commit.fail("is not a commit hash", "check HF_ENDPOINT");
  return commit.string();
}

Listing RemoteRepository::list(const std::string& commit) {
  Listing listing;
  std::string url = api_url("tree", commit) + "?recursive=true&expand=false";
  for (size_t pages = 0; pages < kMostPages && listing.size() <= kMostFiles; ++pages) {
    if (url.empty()) return listing;
    const Page page = get_page(url, settings_.attempts);
    if (!add_tree_page(parse(page), listing)) refuse({.error_code = "GatedRepo"});
    url = page.response.next_page;
  }
  throw Error(name_.repository, fmt::format("it lists more than {} files", format_count(kMostFiles)),
              "download the model with `hf download`, and name its folder");
}

void RemoteRepository::read(const std::string& commit, const RepoFile& file, uint64_t first, uint64_t end,
                            FunctionRef<void(std::string_view piece)> sink) {
  const std::string url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_.repository, commit,
                                      url_escape(file.path, "/"));
  const std::string subject = name_.repository + "/" + file.path;
  Backoff backoff(settings_, subject, settings_.attempts);
  uint64_t next = first;
  // A server that ignores the range starts too early and goes on too long.
  const auto take_wanted_part = [&](uint64_t offset, std::string_view piece) {
    if (offset > next) return false;
    const std::string_view wanted = piece.substr(std::min<uint64_t>(next - offset, piece.size()), end - next);
    sink(wanted);
    next += wanted.size();
    return offset + piece.size() <= end;
  };
  while (next < end) {
    const uint64_t start = next;
    const bool whole = start == 0 && end == file.size;
    HttpResponse response =
        http_.get(url, whole ? "" : fmt::format("{}-{}", start, end - 1), take_wanted_part);
    if (next == end) return;
    if (response.status == 416) {
      throw Error(subject, "it is shorter than the Hub lists it", "check HF_ENDPOINT");
    }
    if (response.status == 404) {
      throw Error(subject, "the Hub lists it but does not have it", "check HF_ENDPOINT");
    }
    if (response.succeeded() && response.failure.empty()) response.failure = "the file ended early";
    if (!is_transient(response)) refuse(response);
    if (next > start) backoff.reset();
    backoff.pause_after(response, [&] { sink({}); });
  }
}

std::string RemoteRepository::api_url(std::string_view route, std::string_view revision) const {
  return fmt::format("{}/api/models/{}/{}/{}", settings_.endpoint, name_.repository, route,
                     url_escape(revision));
}

RemoteRepository::Page RemoteRepository::get_page(const std::string& url, int attempts) {
  Backoff backoff(settings_, name_.repository, attempts);
  Page page;
  const auto append = [&](uint64_t /*offset*/, std::string_view piece) {
    page.body += piece;
    if (page.body.size() <= kLongestPage) return true;
    throw Error(name_.repository, "the Hub's answer is over " + format_bytes(kLongestPage),
                "check HF_ENDPOINT");
  };
  for (page.response = http_.get(url, "", append); is_transient(page.response);
       page.response = http_.get(url, "", append)) {
    backoff.pause_after(page.response, [] {});
    page.body.clear();
  }
  if (page.response.succeeded()) return page;

  // A mirror may not say what it is that it lacks. If the main branch is there, it is the revision.
  if (page.response.status == 404 && page.response.error_code.empty() && name_.revision != "main" &&
      http_.get(api_url("revision", "main"), "", append).succeeded()) {
    page.response.error_code = "RevisionNotFound";
  }
  refuse(page.response);
}

JsonView RemoteRepository::parse(const Page& page) const {
  if (trim(page.body).starts_with('<')) {
    throw HubUnreachable(name_.repository, "a web page answered in place of the Hub",
                         "check HF_ENDPOINT, and whether the network wants you to sign in");
  }
  return JsonView::parse(page.body, "the Hub's listing of " + name_.repository);
}

void RemoteRepository::refuse(const HttpResponse& response) const {
  const std::string& model = name_.repository;
  const bool anonymous = settings_.token.empty();
  if (response.error_code == "GatedRepo") {
    throw Error(
        model, anonymous ? "the model is gated" : "the model is gated, and your token has no access to it",
        fmt::format("ask for access at https://huggingface.co/{}, then {} as that user", model, kLogIn));
  }
  if (response.error_code == "RevisionNotFound") {
    throw Error(model, fmt::format("the model has no revision \"{}\"", name_.revision),
                "name one of its branches, tags or commits, or leave out the @ for the main branch");
  }
  if (response.status == 401 && !anonymous && response.error_code != "RepoNotFound") {
    throw Error(model, "the Hub rejected your token",
                fmt::format("make a new one at https://huggingface.co/settings/tokens, then {}", kLogIn));
  }
  // The Hub gives one answer for a private model and for none, so as not to reveal the former.
  if (response.status == 401 || response.status == 404) {
    throw Error(model,
                fmt::format("there is no such file or folder, and no {}",
                            anonymous ? "public Hub model of that name"
                                      : "Hub model of that name that your token can read"),
                fmt::format("check the spelling; for a private model, {} as a user with access", kLogIn));
  }
  if (response.status == 403) {
    throw Error(model, "there is no such file or folder, and the Hub denies access to that name (HTTP 403)",
                "check the spelling, and that your token and HF_ENDPOINT may read this model");
  }
  throw Error(model, fmt::format("the Hub answered HTTP {}", response.status), "check HF_ENDPOINT");
}

}  // namespace bitfold
