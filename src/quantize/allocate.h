#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace bitfold {

/// One way to store a module.
struct Width {
  std::string name;  ///< in the method's own words
  uint64_t bytes;
  /// The squared error of typical weights, relative to their squares.
  double distortion;
};

/// For each claim, the index of one of its widths, for the least sum of distortions. They take at most
/// `bytes`, unless even the smallest do not, and no claim could take a better one with what is left.
std::vector<size_t> allocate_widths(std::span<const std::vector<Width>> claims, uint64_t bytes);

}  // namespace bitfold
