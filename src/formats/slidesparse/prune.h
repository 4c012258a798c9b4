#pragma once

#include <array>
#include <span>

#include "weights/sparsity.h"

namespace bitfold::slidesparse {

/// The positions of a group's two smallest keys, the smaller first. Ties fall as they do upstream, where
/// PyTorch's top-k runs libstdc++'s nth_element.
std::array<size_t, 2> two_smallest(std::span<const float> keys);

/// Both take a row that is padded with zeros to whole groups, and a key for each value.
///
/// Sets the two values with the smallest keys in each group to +0.
void prune_row(Sparsity pattern, std::span<float> values, std::span<const float> keys);
/// Removes only as many weights as a group lacks zeros: the ones with the smallest keys.
void prune_ternary_row(Sparsity pattern, std::span<float> values, std::span<const float> keys);

}  // namespace bitfold::slidesparse
