#pragma once

#include <string>
#include <vector>

#include "hub/cache.h"
#include "hub/hub.h"

namespace bitfold {

/// What the cache alone can offer.
struct CachedModel {
  fs::path folder;                          ///< empty if nothing will serve
  std::vector<std::string> lacking;         ///< files without which it will not
  std::vector<std::string> lacking_extras;  ///< other files that a download would have brought
};

/// A snapshot's existence proves nothing: it may have been fetched for its tokenizer alone, or cut short.
CachedModel find_cached(const HubName& name, Need need, const RepositoryCache& cache);
bool is_cached(const HubName& name, Need need, const RepositoryCache& cache);

}  // namespace bitfold
