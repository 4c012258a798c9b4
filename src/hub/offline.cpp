#include "hub/offline.h"

#include "base/files/side_file_names.h"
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
CachedModel examine_side_files(const HubName& name, const RepoFiles& side_files, const fs::path& snapshot) {
  const RepoFiles missing = missing_from(snapshot, side_files);
  CachedModel model;
  for (const std::string& path : paths_of(missing)) {
    const fs::path inner = path.substr(name.subfolder.empty() ? 0 : name.subfolder.size() + 1);
    if (inner == "config.json") {
      model.lacking.push_back(path);
    } else if (!is_document(inner) && inner.extension() != ".md") {
      model.lacking_extras.push_back(path);
    }
  }
  if (model.lacking.empty() && missing.size() < side_files.size()) model.folder = name.inside(snapshot);
  return model;
}

}  // namespace

CachedModel find_cached(const HubName& name, Need need, const RepositoryCache& cache) {
  const auto commit = cache.commit_of(name.revision);
  if (!commit) return {};
  const fs::path snapshot = cache.snapshot(*commit);
  const std::optional<Listing> recorded = cache.listing(*commit);
  const Listing listing = recorded ? *recorded : cache.survey(*commit);
  const Selection selection(name, listing, snapshot);
  if (!name.gguf.empty()) {
    const RepoFiles parts = selection.gguf_parts();
    const RepoFiles missing = missing_from(snapshot, parts);
    return missing.empty() ? CachedModel{.folder = snapshot / parts.front().path}
                           : CachedModel{.lacking = paths_of(missing)};
  }
  CachedModel model = examine_side_files(name, selection.side_files(), snapshot);
  if (need == Need::SideFiles || !model.lacking.empty()) return model;
  // With no listing, only an index or a usual name shows that the weights are all there.
  if (!recorded && !selection.has_entry_point()) return {.lacking = {"the weights"}};
  if (const RepoFiles index = missing_from(snapshot, selection.index()); !index.empty()) {
    return {.lacking = paths_of(index)};
  }

  const RepoFiles weights = selection.weights();
  const RepoFiles missing = missing_from(snapshot, weights);
  const fs::path hollow = cache.hollow_snapshot(*commit);
  if (!missing.empty() && (need == Need::Weights || !missing_from(hollow, weights).empty())) {
    return {.lacking = paths_of(missing)};
  }
  model.folder = name.inside(missing.empty() ? snapshot : hollow);
  for (const RepoFile& file : missing_from(snapshot, selection.companions()))
    model.lacking_extras.push_back(file.path);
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
