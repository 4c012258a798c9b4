#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "bitfold/error.h"
#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"

namespace bitfold {

/// The Hub gave no usable answer, as opposed to refusing. A cached copy may stand in.
class HubUnreachable : public Error {
 public:
  using Error::Error;
};

/// One model as the Hub serves it. Retries what may pass, and explains what will not.
class RemoteRepository {
 public:
  RemoteRepository(HubName name, const HubSettings& settings);
  /// The copy has connections of its own, for another thread.
  RemoteRepository(const RemoteRepository& other) : RemoteRepository(other.name_, other.settings_) {}

  const HubName& name() const { return name_; }

  /// The commit that the revision stands for now.
  std::string resolve(int attempts);
  Listing list(const std::string& commit);

  /// Gives `sink` bytes [first, end) of a file, each once and in order, however often the line drops.
  /// Empty pieces come while it waits.
  void read(const std::string& commit, const RepoFile& file, uint64_t first, uint64_t end,
            FunctionRef<void(std::string_view piece)> sink);

 private:
  struct Page {
    HttpResponse response;
    std::string body;
  };

  std::string api_url(std::string_view route, std::string_view revision) const;
  Page get_page(const std::string& url, int attempts);
  JsonView parse(const Page& page) const;
  [[noreturn]] void refuse(const HttpResponse& response) const;

  HubName name_;
  const HubSettings& settings_;
  HttpClient http_;
};

}  // namespace bitfold
