// Where a sequential pass stands between two layers, in files, so that a job that died can go on from there.
#pragma once

#include <array>

#include "base/communicator.h"
#include "base/os/file.h"
#include "quantize/streams.h"

namespace bitfold {

/// A fixed share of the text's windows. Sums are made shard by shard and added in order, so they do not
/// depend on which process holds which.
struct TextShard {
  static constexpr size_t kCount = 8;

  Streams original;
  Streams ours;
};
using TextShards = std::array<TextShard, TextShard::kCount>;

/// Each process reads and writes the shards that it owns.
class SavedStreams {
 public:
  SavedStreams(fs::path folder, Communicator& ranks) : folder_(std::move(folder)), ranks_(ranks) {}

  /// Overwrites streams that have their shapes already. Returns how many layers they have then been through,
  /// which is 0 if nothing was saved.
  size_t restore(size_t most_layers, TextShards& shards) const;
  /// Replaces what was saved, once all of this is.
  void save(size_t layers, const TextShards& shards) const;

 private:
  fs::path path_of(size_t layers, size_t shard) const;
  bool is_whole(size_t layers) const;

  fs::path folder_;
  Communicator& ranks_;
};

}  // namespace bitfold
