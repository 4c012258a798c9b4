#include "formats/stray_codes.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "base/strings.h"

namespace bitfold {
namespace {

/// Those that are wide enough to stand for themselves, or that models use for masks and positions.
bool is_plain(DType dtype) {
  return is_dense_float(dtype) || dtype == DType::F64 || dtype == DType::C64 || dtype == DType::I64 ||
         dtype == DType::Bool;
}

bool is_integer(DType dtype) { return dtype_name(dtype).find_first_of("IU") == 0; }

bool holds_codes(const Tensor& tensor, const Checkpoint& checkpoint) {
  if (tensor.shape.size() < 2 || is_plain(tensor.dtype)) return false;
  const size_t leaf_start = tensor.name.rfind('.') + 1;
  const std::string_view leaf = std::string_view(tensor.name).substr(leaf_start);
  if (is_integer(tensor.dtype) && (contains(leaf, "weight") || leaf.ends_with("_blocks"))) return true;
  // A narrow float may be a plain cast, unless it has a scale.
  const std::string module = tensor.name.substr(0, leaf_start);
  const std::array scales = {tensor.name + "_scale", tensor.name + "_scale_inv", module + "scale_weight",
                             module + "scales"};
  return std::ranges::any_of(scales,
                             [&](const std::string& name) { return checkpoint.find(name) != nullptr; });
}

}  // namespace

void refuse_stray_codes(const Checkpoint& checkpoint, std::span<const CompressedModule> modules) {
  std::set<std::string_view> understood;
  for (const CompressedModule& module : modules) {
    for (const TensorSpec& tensor : module.tensors) understood.insert(tensor.name);
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (understood.contains(tensor.name) || !holds_codes(tensor, checkpoint)) continue;
    tensor.fail(
        fmt::format("holds {} codes, quantized in a way that no config or manifest explains to bitfold",
                    dtype_name(tensor.dtype)),
        "restore the files that were saved with it, or use the dense model that it was made from");
  }
}

}  // namespace bitfold
