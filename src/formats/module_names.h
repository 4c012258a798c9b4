// How the names in a manifest relate to those of a model, and how they are shown.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "containers/checkpoint.h"
#include "formats/description.h"

namespace bitfold {

/// A bare decoder's names lack the "model." that a whole model's have. This gives `name` if it is known, or
/// else `name` with that prefix added or taken off, if that is.
std::optional<std::string> known_spelling(const std::string& name,
                                          FunctionRef<bool(const std::string&)> is_known);

/// A source's modules, under every name that a manifest may have for them.
class SourceNames {
 public:
  explicit SourceNames(const Checkpoint& source);

  /// The source's own name for the module.
  std::optional<std::string> find(const std::string& listed) const;

  /// Whether a manifest that tells of these modules, compressed or not, was made for this very model: the
  /// source has them all, and none of their stacks is deeper there. What it left dense then stays so.
  bool is_described_by(const std::vector<std::string>& listed) const;

 private:
  std::map<std::string, std::string> modules_;
  /// By the name before the layer's number.
  std::map<std::string, int64_t> last_layers_;
};

/// The name up to its first layer number: "model.layers.". Empty if it has none.
std::string stack_of(std::string_view module);

/// For a manifest with settings for single modules. Throws, listing them, if any are not in the source.
void require_matched(std::vector<std::string> unmatched, const std::string& manifest,
                     const Checkpoint& source);

/// "layers.3.mlp" and "layers.4.mlp" both give "layers.*.mlp".
std::string without_layer_numbers(std::string_view name);

/// Adds a note that lists modules or tensors, with repeated layers folded. Does nothing if there are none.
void note_what_stays_dense(const std::vector<std::string>& names, Description& description);

/// "visual" for "model.visual.blocks.0.attn.qkv".
std::string part_of_model(std::string_view name);

}  // namespace bitfold
