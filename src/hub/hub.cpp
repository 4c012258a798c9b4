#include "hub/hub.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/offline.h"
#include "hub/remote.h"
#include "hub/selection.h"
#include "hub/settings.h"

namespace bitfold {
namespace {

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

fs::path download_commit(RemoteRepository& remote, const RepositoryCache& cache, const std::string& commit,
                         Need need, Reporter& reporter) {
  const Listing listing = obtain_listing(remote, cache, commit);
  const RepoFiles side_files = select_side_files(listing);
  fs::path snapshot = cache.snapshot(commit);
  make_folder(snapshot);
  Downloader downloader(remote, cache, commit, reporter);
  downloader.fetch(side_files);
  if (need == Need::SideFiles) return snapshot;

  const auto [weights, companions] = select_model_files(remote.name().repository, listing, snapshot);
  if (need == Need::Weights || missing_from(snapshot, weights).empty()) {
    downloader.fetch(companions + weights);
    return snapshot;
  }
  downloader.fetch(companions);
  downloader.fetch_headers(side_files + companions, weights);
  return cache.hollow_snapshot(commit);
}

fs::path download(const HubName& name, Need need, const RepositoryCache& cache, Reporter& reporter,
                  const HubSettings& settings) {
  RemoteRepository remote(name, settings);
  // Someone with no network and a cached model should not sit through the retries.
  const std::string commit = remote.resolve(is_cached(name, need, cache) ? 1 : settings.attempts);
  fs::path folder = download_commit(remote, cache, commit, need, reporter);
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
          ? fmt::format("there is no such file or folder, and the Hub cache has no \"{}\" revision of it",
                        name.revision)
          : "its cached copy lacks " + abridged_list(model.lacking);
  throw Error(name.repository, cause, "unset HF_HUB_OFFLINE to download it");
}

}  // namespace

std::optional<HubName> HubName::parse(std::string_view text) {
  const size_t at = text.find('@');
  HubName name{.repository = std::string(text.substr(0, at))};
  if (at != text.npos) name.revision = text.substr(at + 1);
  const std::vector<std::string_view> words = split(name.repository, '/');
  if (words.size() != 2 || !std::ranges::all_of(words, is_hub_word) || !is_inner_path(name.revision)) {
    return std::nullopt;
  }
  return name;
}

fs::path fetch_from_hub(const HubName& name, Need need, Reporter& reporter) {
  return fetch_from_hub(name, need, reporter, HubSettings::from_environment());
}

fs::path fetch_from_hub(const HubName& name, Need need, Reporter& reporter, const HubSettings& settings) {
  const std::string spelled = name.repository + "@" + name.revision;
  const std::optional<HubName> parsed = HubName::parse(spelled);
  if (!parsed || parsed->repository != name.repository) {
    throw UsageError(spelled, "it is not a Hub name", "write org/name or org/name@revision");
  }

  const RepositoryCache cache(settings.cache, name.repository);
  if (settings.offline) return fetch_offline(name, need, cache, reporter);
  try {
    return download(name, need, cache, reporter, settings);
  } catch (const HubUnreachable&) {
    const CachedModel model = find_cached(name, need, cache);
    if (model.folder.empty()) throw;
    reporter.warn(fmt::format("the Hub cannot be reached, so {} comes from the cache and may be out of date",
                              name.repository));
    return accept(name, model, reporter);
  }
}

}  // namespace bitfold
