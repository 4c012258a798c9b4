#include "formats/orbitquant/storage/bases.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace bitfold::orbitquant {
namespace {

std::vector<float> read_levels(const Tensor& tensor, size_t count) {
  std::vector<float> levels = tensor.expect_shape({count}).floats();
  const bool in_range = std::ranges::all_of(levels, [](float level) { return std::abs(level) <= 1; });
  if (!in_range || !std::ranges::is_sorted(levels) || levels.front() >= 0 || levels.back() <= 0) {
    tensor.fail("is not a codebook", "download or copy the model again");
  }
  return levels;
}

std::optional<Codebook> read_codebook(const fs::path& file, size_t width, size_t bits) {
  if (!fs::exists(file)) return std::nullopt;
  const Checkpoint copies(file);
  const std::string name = codebook_name(width, bits);
  const Tensor* centroids = copies.find(name + ".centroids");
  if (centroids == nullptr) return std::nullopt;
  const size_t levels = size_t{1} << bits;
  return with_probabilities(
      {read_levels(*centroids, levels), read_levels(copies.at(name + ".boundaries"), levels - 1)}, width);
}

template <class Map, class Make>
const typename Map::mapped_type& cached(std::mutex& mutex, Map& map, const typename Map::key_type& key,
                                        const Make& make) {
  const std::scoped_lock lock(mutex);
  const auto found = map.find(key);
  return found != map.end() ? found->second : map.emplace(key, make()).first->second;
}

}  // namespace

std::string codebook_name(size_t width, size_t bits) { return fmt::format("dim{}_bits{}", width, bits); }

std::shared_ptr<const Transform> Bases::rotation(size_t width) const {
  return cached(mutex_, rotations_, width, [&] {
    return std::make_shared<const Transform>(
        make_rotation(width, static_cast<uint32_t>(config_.rotation_seed), config_.block_for(width)));
  });
}

CodebookPtr Bases::codebook(size_t width, size_t bits) const {
  return cached(mutex_, codebooks_, {width, bits}, [&] {
    const bool may_have_copy = config_.codebook_version == 1 && !folder_.empty();
    const std::optional<Codebook> copy =
        may_have_copy ? read_codebook(folder_ / kCodebooksFile, width, bits) : std::nullopt;
    return std::make_shared<const Codebook>(copy ? *copy
                                                 : solve_codebook(width, bits, config_.codebook_version));
  });
}

}  // namespace bitfold::orbitquant
