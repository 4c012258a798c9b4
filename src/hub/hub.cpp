#include "hub/hub.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/offline.h"
#include "hub/refusal.h"
#include "hub/remote.h"
#include "hub/selection.h"
#include "hub/settings.h"

namespace bitfold {
namespace {

/// A name is looked for on the Hub only once it has turned out to be no path.
constexpr const char* kNotLocal = "there is no such folder or file, and ";

/// The Hub's rule for the name of a user or a model. "--" is what separates the two in the cache.
bool is_hub_word(std::string_view word) {
  constexpr size_t kLongest = 96;
  const auto is_punctuation = [](char letter) { return letter == '.' || letter == '-'; };
  return !word.empty() && word.size() <= kLongest && url_escape(word) == word && !contains(word, "~") &&
         !is_punctuation(word.front()) && !is_punctuation(word.back()) && !contains(word, "--") &&
         !contains(word, "..");
}

RepoFiles operator+(RepoFiles first, const RepoFiles& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Listing obtain_listing(RemoteRepository& remote, const RepositoryCache& cache, const std::string& commit) {
  if (auto cached = cache.listing(commit)) return std::move(*cached);
  Listing listing = remote.list(commit);
  cache.save_listing(commit, listing);
  return listing;
}

/// Downloads what a command needs of one commit.
class CommitFetcher {
 public:
  CommitFetcher(RemoteRepository& remote, const RepositoryCache& cache, const std::string& commit,
                Reporter& reporter)
      : remote_(remote),
        commit_(commit),
        reporter_(reporter),
        snapshot_(cache.snapshot(commit)),
        hollow_snapshot_(cache.hollow_snapshot(commit)),
        listing_(obtain_listing(remote, cache, commit)),
        downloader_(remote, cache, commit, reporter) {}

  /// Returns the snapshot that holds it.
  fs::path fetch(Need need) {
    const RepoFiles side_files = select(&Selection::side_files);
    downloader_.fetch(side_files);
    if (need == Need::SideFiles) return snapshot_;

    const RepoFiles index = select(&Selection::index);
    downloader_.fetch(index);
    const RepoFiles weights = select(&Selection::weights);
    const RepoFiles companions = select(&Selection::companions);
    if (need == Need::Weights || missing_from(snapshot_, weights).empty()) {
      downloader_.fetch(companions + weights);
      return snapshot_;
    }
    downloader_.fetch(companions);
    downloader_.fetch_headers(side_files + index + companions + weights);
    return hollow_snapshot_;
  }

  /// Returns its first part.
  fs::path fetch_gguf() {
    const RepoFiles parts = select(&Selection::gguf_parts);
    downloader_.fetch(parts);
    return snapshot_ / parts.front().path;
  }

 private:
  /// A listing may give only paths. What is learnt of the files to be fetched may change the choice.
  RepoFiles select(RepoFiles (Selection::*step)() const) {
    while (true) {
      RepoFiles chosen = (Selection(remote_.name(), listing_, snapshot_).*step)();
      if (!describe(missing_from(snapshot_, chosen))) return chosen;
    }
  }

  /// Returns whether the listing changed.
  bool describe(RepoFiles files) {
    std::erase_if(files, [](const RepoFile& file) { return file.is_described(); });
    if (files.empty()) return false;
    Progress progress(reporter_, "listing " + remote_.name().repository, files.size());
    for (const RepoFile& file : files) {
      if (const std::optional<RepoFile> described = remote_.describe(commit_, file.path)) {
        listing_[file.path] = *described;
      } else {
        reporter_.warn(printable(fmt::format("the Hub lists {} but does not have it", file.path)));
        listing_.erase(file.path);
      }
      progress.advance();
    }
    return true;
  }

  RemoteRepository& remote_;
  std::string commit_;
  Reporter& reporter_;
  fs::path snapshot_;
  fs::path hollow_snapshot_;
  Listing listing_;
  Downloader downloader_;
};

std::string resolve(RemoteRepository& remote, bool is_in_cache, const HubSettings& settings) {
  // Someone with no network should not sit through the retries for a cached model, or for a bare word, which
  // is most often a folder's name, mistyped.
  if (is_in_cache) return remote.resolve(1);
  try {
    return remote.resolve(remote.name().has_owner() ? settings.attempts : 2);
  } catch (const HubUnavailable& error) {
    throw Error(remote.name().inside(remote.name().repository).string(), kNotLocal + error.cause, error.fix);
  }
}

fs::path download(const HubName& name, Need need, const RepositoryCache& cache, Reporter& reporter,
                  const HubSettings& settings) {
  RemoteRepository remote(name, settings, reporter);
  const std::string commit = resolve(remote, is_cached(name, need, cache), settings);
  if (!name.gguf.empty()) {
    fs::path file = CommitFetcher(remote, cache, commit, reporter).fetch_gguf();
    cache.save_commit(name.revision, commit);
    return file;
  }
  fs::path folder = name.inside(CommitFetcher(remote, cache, commit, reporter).fetch(need));
  if (!fs::is_directory(folder)) {
    throw Error(name.inside(name.repository).string(), "it has none of a model's files",
                "check the name and the revision");
  }
  // An older commit keeps the name, for use offline, until the new one's weights are here.
  if (need == Need::Weights || !cache.commit_of(name.revision)) cache.save_commit(name.revision, commit);
  return folder;
}

fs::path accept(const HubName& name, const CachedModel& model, Reporter& reporter) {
  if (!model.lacking_extras.empty()) {
    reporter.warn(printable(
        fmt::format("the cached copy of {} lacks {}", name.repository, abridged_list(model.lacking_extras))));
  }
  return model.folder;
}

fs::path fetch_offline(const HubName& name, Need need, const RepositoryCache& cache, Reporter& reporter) {
  const CachedModel model = find_cached(name, need, cache);
  if (!model.folder.empty()) return accept(name, model, reporter);
  const std::string cause =
      model.lacking.empty()
          ? fmt::format("{}the Hub cache has no \"{}\" revision of it", kNotLocal, name.revision)
          : "its cached copy lacks " + abridged_list(model.lacking);
  throw Error(name.repository, cause, "unset HF_HUB_OFFLINE to download it");
}

}  // namespace

std::optional<HubName> HubName::parse(std::string_view text) {
  const size_t at = text.find('@');
  std::string_view path = text.substr(0, at);
  const size_t colon = path.find(':');
  const std::string_view gguf = colon == path.npos ? "" : path.substr(colon + 1);
  if (colon != path.npos && !is_inner_path(gguf)) return std::nullopt;
  path = path.substr(0, colon);
  const size_t owner_end = path.find('/');
  const size_t name_end = owner_end == path.npos ? path.npos : path.find('/', owner_end + 1);
  HubName name{.repository = std::string(path.substr(0, name_end)), .gguf = std::string(gguf)};
  if (name_end != path.npos) name.subfolder = path.substr(name_end + 1);
  if (at != text.npos) name.revision = text.substr(at + 1);
  const bool valid = is_inner_path(path) && is_inner_path(name.revision) &&
                     std::ranges::all_of(split(name.repository, '/'), is_hub_word);
  return valid ? std::optional(name) : std::nullopt;
}

fs::path fetch_from_hub(const HubName& name, Need need, Reporter& reporter) {
  return fetch_from_hub(name, need, reporter, HubSettings::from_environment());
}

fs::path fetch_from_hub(const HubName& name, Need need, Reporter& reporter, const HubSettings& settings) {
  const std::string spelled = name.inside(name.repository).string() + "@" + name.revision;
  const std::optional<HubName> parsed = HubName::parse(spelled);
  if (!parsed || parsed->repository != name.repository) {
    throw UsageError(spelled, "it is not a Hub name", "write org/name or org/name@revision");
  }

  const RepositoryCache cache(settings.cache, name.repository);
  if (settings.offline) return fetch_offline(name, need, cache, reporter);
  try {
    return download(name, need, cache, reporter, settings);
  } catch (const HubUnavailable& error) {
    if (!is_cached(name, need, cache)) throw;
    reporter.warn(printable(
        fmt::format("{} comes from the cache and may be out of date: {}", name.repository, error.cause)));
    return accept(name, find_cached(name, need, cache), reporter);
  }
}

}  // namespace bitfold
