#include "hub/offline.h"

#include "bitfold/error.h"
#include "hub/selection.h"

namespace bitfold {
namespace {

std::vector<std::string> paths_of(const RepoFiles& files) {
  std::vector<std::string> paths;
  for (const RepoFile& file : files) paths.push_back(file.path);
  return paths;
}

/// transformers fetches only the side files that it reads, so few can be insisted on.
CachedModel examine_side_files(const Listing& listing, Need need, const fs::path& snapshot) {
  const RepoFiles side_files = select_side_files(listing);
  const RepoFiles missing = missing_from(snapshot, side_files);
  const RepoFile* index = need == Need::SideFiles ? nullptr : find_entry_point(listing);
  CachedModel model;
  for (const std::string& path : paths_of(missing)) {
    if (path == "config.json" || (index != nullptr && path == index->path)) {
      model.lacking.push_back(path);
    } else if (!path.ends_with(".md") && !path.starts_with("LICENSE")) {
      model.lacking_extras.push_back(path);
    }
  }
  if (model.lacking.empty() && missing.size() < side_files.size()) model.folder = snapshot;
  return model;
}

}  // namespace

CachedModel find_cached(const HubName& name, Need need, const RepositoryCache& cache) {
  const auto commit = cache.commit_of(name.revision);
  if (!commit) return {};
  const fs::path snapshot = cache.snapshot(*commit);
  const std::optional<Listing> recorded = cache.listing(*commit);
  const Listing listing = recorded ? *recorded : cache.survey(*commit);
  CachedModel model = examine_side_files(listing, need, snapshot);
  if (need == Need::SideFiles || !model.lacking.empty()) return model;
  // With no listing, only an index or a usual name shows that the weights are all there.
  if (!recorded && find_entry_point(listing) == nullptr) return {.lacking = {"the weights"}};

  const auto [weights, companions] = select_model_files(name.repository, listing, snapshot);
  const RepoFiles missing = missing_from(snapshot, weights);
  const fs::path hollow = cache.hollow_snapshot(*commit);
  if (!missing.empty() && (need == Need::Weights || !missing_from(hollow, weights).empty())) {
    return {.lacking = paths_of(missing)};
  }
  model.folder = missing.empty() ? snapshot : hollow;
  for (const RepoFile& file : missing_from(snapshot, companions)) model.lacking_extras.push_back(file.path);
  return model;
}

bool is_cached(const HubName& name, Need need, const RepositoryCache& cache) {
  try {
    return !find_cached(name, need, cache).folder.empty();
  } catch (const Error&) {
    return false;  // a newer commit may mend what is wrong with this one
  }
}

}  // namespace bitfold
