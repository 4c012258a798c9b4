#include "quantize/saved_streams.h"

#include <cstring>

#include <fmt/core.h>

#include "base/os/staging.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

/// Gives each stream's values and their place in the file. Returns the file's size.
template <class Shard, class Visit>
uint64_t visit_streams(Shard& shard, Visit visit) {
  uint64_t offset = 0;
  for (auto* streams : {&shard.original, &shard.ours}) {
    for (auto& stream : *streams) {
      visit(offset, stream.values());
      offset += stream.values().size_bytes();
    }
  }
  return offset;
}

}  // namespace

fs::path SavedStreams::path_of(size_t layers, size_t shard) const {
  return folder_ / fmt::format("{}.{}.streams", layers, shard);
}

bool SavedStreams::is_whole(size_t layers) const {
  for (size_t shard = 0; shard < TextShard::kCount; ++shard) {
    if (!fs::exists(path_of(layers, shard))) return false;
  }
  return true;
}

size_t SavedStreams::restore(size_t most_layers, TextShards& shards) const {
  size_t layers = most_layers;
  while (layers > 0 && !is_whole(layers)) --layers;
  ranks_.broadcast(std::as_writable_bytes(std::span(&layers, 1)), 0);
  for (size_t shard = 0; layers > 0 && shard < shards.size(); ++shard) {
    if (!ranks_.owns(shard)) continue;
    const std::string saved = File(path_of(layers, shard), File::Mode::Read).read_all();
    if (saved.size() != visit_streams(shards[shard], [](uint64_t /*offset*/, std::span<float> /*values*/) {}))
      throw Error(path_of(layers, shard).string(), "it is damaged", "delete it, and run the command again");
    visit_streams(shards[shard], [&](uint64_t offset, std::span<float> values) {
      std::memcpy(values.data(), &saved[offset], values.size_bytes());
    });
  }
  return layers;
}

void SavedStreams::save(size_t layers, const TextShards& shards) const {
  ranks_.barrier();  // so that every module of those layers is saved
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    if (!ranks_.owns(shard)) continue;
    Staging staging(path_of(layers, shard));
    const File file(staging.path(), File::Mode::Overwrite);
    visit_streams(shards[shard], [&](uint64_t offset, std::span<const float> values) {
      file.write_at(offset, std::as_bytes(values));
    });
    staging.commit();
  }
  ranks_.barrier();
  for (size_t earlier = 1; ranks_.leads() && earlier < layers; ++earlier) {
    for (size_t shard = 0; shard < shards.size(); ++shard) fs::remove(path_of(earlier, shard));
  }
}

}  // namespace bitfold
