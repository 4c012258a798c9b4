#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace bitfold {

/// The memory nodes that have any of `cores`, or none if one node has enough of them for `threads`. `root` is
/// where "sys" is.
std::vector<size_t> nodes_spanned(const std::filesystem::path& root, std::span<const size_t> cores,
                                  size_t threads);

/// Asks for these pages, which are not yet touched, to come from each node in turn. It is only advice, and
/// gives way to a policy that the process was started with.
void interleave(std::span<std::byte> pages, std::span<const size_t> nodes);

}  // namespace bitfold
