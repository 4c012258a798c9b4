#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"

namespace bitfold {

/// One model as the Hub serves it. Retries what may pass, and explains what will not.
class RemoteRepository {
 public:
  RemoteRepository(HubName name, const HubSettings& settings, Reporter& reporter);
  /// The copy is for another thread: it has connections of its own, and reports nothing.
  RemoteRepository(const RemoteRepository& other)
      : RemoteRepository(other.name_, other.settings_, Reporter::silent()) {}

  const HubName& name() const { return name_; }

  /// The commit that the revision stands for now.
  std::string resolve(int attempts);
  /// From the commit's tree or, since some mirrors have none, from the model's info, which gives only paths.
  Listing list(const std::string& commit);
  /// Nothing if the server does not have the file.
  std::optional<RepoFile> describe(const std::string& commit, const std::string& path);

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
  std::string file_url(const std::string& commit, const std::string& path) const;
  const JsonView& info(int attempts);
  std::optional<Listing> list_tree(const std::string& commit);
  Page get_page(const std::string& url, int attempts);
  JsonView parse(const Page& page) const;

  /// Repeats a request until its answer is final, or the attempts are spent.
  HttpResponse insist(int attempts, FunctionRef<HttpResponse()> request);
  /// Waits after that many failures in a row. `while_waiting` may throw to cancel.
  void pause(int failures, const HttpResponse& response, FunctionRef<void()> while_waiting) const;

  HubName name_;
  const HubSettings& settings_;
  Reporter& reporter_;
  HttpClient http_;
  std::optional<JsonView> info_;
};

}  // namespace bitfold
