// compressed-tensors: docs/formats/compressed-tensors.md. SlideSparse's runtime builds on this format.
#pragma once

#include <set>

#include "formats/format.h"
#include "formats/loader_notes.h"
#include "formats/scaled_rows_reader.h"

namespace bitfold::compressed_tensors {

constexpr std::string_view kMethod = "compressed-tensors";
constexpr const char* kPackedSuffix = ".weight_packed";

constexpr Loader kLoader = {
    kMethod,
    "llama mistral qwen2 qwen3 bitnet gemma2 gemma3_text phi3 gpt_neox opt bert roberta "
    "xlm-roberta distilbert mpnet modernbert t5 whisper wav2vec2 vit deit llava gemma3",
    kFromPretrained};

const Format& format();

/// Null if the checkpoint is not in this format.
std::unique_ptr<ScaledRowsReader> open(const Checkpoint& checkpoint);
bool has_packed_weights(const Checkpoint& checkpoint);

/// Tells `reader` what a config does to activations. Throws unless the weights are symmetric 8-bit ones,
/// scaled by row or by tensor.
void follow_config(const JsonView& quantization, ScaledRowsReader& reader);

/// Symmetric weights. Packed ones meet float activations, and the others those rounded token by token.
struct Scheme {
  DType dtype = DType::I8;
  size_t bits = 8;
  bool is_packed = false;
  /// 0 for a whole row.
  size_t group_columns = 0;
  bool one_scale = false;

  auto operator<=>(const Scheme&) const = default;
};

/// For `--like`.
JsonView manifest_of(const Scheme& scheme, const std::string& origin);

/// Modules by their scheme. Only packed schemes mix.
using Schemes = std::map<Scheme, std::set<std::string>>;

/// Makes the folder's config.json say that these modules are stored so, and no others.
void write_config(const fs::path& folder, const Checkpoint& source, const Schemes& schemes);

/// Throws unless a loader can hold this module as codes.
void require_storable(const Checkpoint& source, const Module& module);
/// Loaders stack a layer's experts into one tensor, and would lose those that are stored otherwise.
void require_experts_alike(const Checkpoint& source, const std::set<std::string>& converted);

}  // namespace bitfold::compressed_tensors
