// BitNet's checkpoints, packed or as master weights. They are read, and converted by SlideSparse.
#pragma once

#include "formats/scaled_rows_reader.h"

namespace bitfold::bitnet {

constexpr std::string_view kMethod = "bitnet";

/// Null if the checkpoint is not in this format.
std::unique_ptr<ScaledRowsReader> open(const Checkpoint& checkpoint);

/// Whether the model was trained for ternary weights.
bool is_ternary_model(const Checkpoint& checkpoint);

/// SlideSparse's benchmarks relabel BitNet as a Llama, and delete its sub-norms. This throws for a Llama that
/// has BitNet-2B's shape and one scale for each module, or of which there `is_other_sign`.
void refuse_if_relabelled(const Checkpoint& checkpoint, const ScaledRowsReader& reader,
                          bool is_other_sign = false);

}  // namespace bitfold::bitnet
