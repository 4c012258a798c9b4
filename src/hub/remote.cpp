#include "hub/remote.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "hub/refusal.h"

namespace bitfold {
namespace {

using std::chrono::milliseconds;

constexpr size_t kLongestPage = 8'000'000;
constexpr size_t kMostPages = 200;
constexpr size_t kMostFiles = 100'000;

bool is_worth_retrying(const HttpResponse& response) { return is_transient(response) && !response.untrusted; }

}  // namespace

RemoteRepository::RemoteRepository(HubName name, const HubSettings& settings, Reporter& reporter)
    : name_(std::move(name)), settings_(settings), reporter_(reporter), http_(settings) {}

std::string RemoteRepository::resolve(int attempts) {
  if (is_commit_hash(name_.revision)) return name_.revision;
  const JsonView commit = info(attempts).at("sha");
  if (!is_commit_hash(commit.string())) commit.fail("is not a commit hash", "check HF_ENDPOINT");
  return commit.string();
}

Listing RemoteRepository::list(const std::string& commit) {
  if (std::optional<Listing> tree = list_tree(commit)) return std::move(*tree);
  return list_siblings(info(settings_.attempts));
}

std::optional<RepoFile> RemoteRepository::describe(const std::string& commit, const std::string& path) {
  const std::string subject = name_.repository + "/" + path;
  const HttpResponse response =
      insist(settings_.attempts, [&] { return http_.head(file_url(commit, path)); });
  if (response.status == 404) return std::nullopt;
  if (!response.succeeded() || is_transient(response)) fail_request(subject, name_, response, settings_);
  RepoFile file{path, static_cast<uint64_t>(response.size.value_or(-1)), response.etag};
  if (!has_valid_description(file)) {
    throw HubUnavailable(subject, "the Hub gives no valid hash and size for it", "check HF_ENDPOINT");
  }
  return file;
}

void RemoteRepository::read(const std::string& commit, const RepoFile& file, uint64_t first, uint64_t end,
                            FunctionRef<void(std::string_view piece)> sink) {
  const std::string subject = name_.repository + "/" + file.path;
  uint64_t next = first;
  // A server that ignores the range starts too early and goes on too long.
  const auto take_wanted_part = [&](uint64_t offset, std::string_view piece) {
    if (offset > next) return false;
    const std::string_view wanted = piece.substr(std::min<uint64_t>(next - offset, piece.size()), end - next);
    sink(wanted);
    next += wanted.size();
    return offset + piece.size() <= end;
  };
  for (int failures = 0; next < end;) {
    const uint64_t start = next;
    const bool whole = start == 0 && end == file.size;
    HttpResponse response = http_.get(file_url(commit, file.path),
                                      whole ? "" : fmt::format("{}-{}", start, end - 1), take_wanted_part);
    if (next == end) return;
    if (response.status == 416) {
      throw Error(subject, "it is shorter than the Hub lists it", "check HF_ENDPOINT");
    }
    if (response.status == 404) {
      throw HubUnavailable(subject, "the Hub lists a file that it does not have", "check HF_ENDPOINT");
    }
    if (response.succeeded() && response.failure.empty()) response.failure = "the file ended early";
    failures = next > start ? 1 : failures + 1;
    if (!is_worth_retrying(response) || failures >= settings_.attempts)
      fail_request(subject, name_, response, settings_);
    pause(failures, response, [&] { sink({}); });
  }
}

std::string RemoteRepository::api_url(std::string_view route, std::string_view revision) const {
  return fmt::format("{}/api/models/{}/{}/{}", settings_.endpoint, name_.repository, route,
                     url_escape(revision));
}

std::string RemoteRepository::file_url(const std::string& commit, const std::string& path) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_.repository, commit,
                     url_escape(path, "/"));
}

const JsonView& RemoteRepository::info(int attempts) {
  if (info_) return *info_;
  Page page = get_page(api_url("revision", name_.revision), attempts);
  HttpResponse& response = page.response;
  // A mirror may not say what it is that it lacks. If the main branch is there, it is the revision.
  if (response.status == 404 && response.error_code.empty() && name_.revision != "main" &&
      get_page(api_url("revision", "main"), 1).response.succeeded()) {
    response.error_code = "RevisionNotFound";
  }
  return info_.emplace(parse(page));
}

std::optional<Listing> RemoteRepository::list_tree(const std::string& commit) {
  Listing listing;
  std::string url = api_url("tree", commit) + "?recursive=true&expand=false";
  for (size_t pages = 0; pages < kMostPages && listing.size() <= kMostFiles; ++pages) {
    if (url.empty()) return listing;
    const Page page = get_page(url, settings_.attempts);
    if (page.response.status != 0 && !page.response.succeeded()) return std::nullopt;
    if (!add_tree_page(parse(page), listing)) return std::nullopt;
    url = page.response.next_page;
  }
  throw Error(name_.repository, fmt::format("it lists more than {} files", format_count(kMostFiles)),
              "download the model with `hf download`, and name its folder");
}

RemoteRepository::Page RemoteRepository::get_page(const std::string& url, int attempts) {
  Page page;
  const auto append = [&](uint64_t /*offset*/, std::string_view piece) {
    page.body += piece;
    if (page.body.size() <= kLongestPage) return true;
    throw Error(name_.repository, "the Hub's answer is over " + format_bytes(kLongestPage),
                "check HF_ENDPOINT");
  };
  page.response = insist(attempts, [&] {
    page.body.clear();
    return http_.get(url, "", append);
  });
  return page;
}

JsonView RemoteRepository::parse(const Page& page) const {
  if (!page.response.succeeded() || is_transient(page.response)) {
    fail_request(name_.repository, name_, page.response, settings_);
  }
  if (trim(page.body).starts_with('<')) {
    throw HubUnavailable(name_.repository, "a web page answered in place of the Hub",
                         "check HF_ENDPOINT, and whether the network wants you to sign in");
  }
  return JsonView::parse(page.body, "the Hub's listing of " + name_.repository);
}

HttpResponse RemoteRepository::insist(int attempts, FunctionRef<HttpResponse()> request) {
  for (int attempt = 1;; ++attempt) {
    HttpResponse response = request();
    if (!is_worth_retrying(response) || attempt >= attempts) return response;
    Progress progress(reporter_, "waiting for the Hub", 1);
    pause(attempt, response, [&] { progress.advance(0); });
  }
}

void RemoteRepository::pause(int failures, const HttpResponse& response,
                             FunctionRef<void()> while_waiting) const {
  constexpr milliseconds kSlice{100};
  const milliseconds doubled = settings_.first_pause * (1 << std::min(failures - 1, 16));
  const milliseconds asked = std::max(response.retry_after, std::chrono::seconds(0));
  milliseconds left = std::min(std::max(doubled, asked), settings_.longest_pause);
  if (asked > doubled) {
    reporter_.warn(fmt::format("the Hub asks for a pause (HTTP {}), so this goes on in {}", response.status,
                               format_duration(std::chrono::duration<double>(left).count())));
  }
  for (; left.count() > 0; left -= kSlice) {
    std::this_thread::sleep_for(std::min(left, kSlice));
    while_waiting();
  }
}

}  // namespace bitfold
