#pragma once

#include <map>
#include <optional>

#include "containers/checkpoint.h"
#include "formats/quanto/map.h"

namespace bitfold::quanto {

/// What a checkpoint says of its modules, outside their tensors.
struct Contents {
  /// As it was saved, under any name, or as the tensors imply it.
  JsonView map;
  /// Dense shapes that were written down.
  std::map<std::string, Shape> shapes;
  /// There is no map, and the tensors show that activations were quantized, but not to which type.
  bool lacks_activation_type = false;
};

/// Nothing if the checkpoint is not quanto's.
std::optional<Contents> find_contents(const Checkpoint& checkpoint);

}  // namespace bitfold::quanto
