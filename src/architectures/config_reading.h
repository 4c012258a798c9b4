// What the families share in reading a config. A setting that bitfold cannot run throws Unsupported, by name.
#pragma once

#include <set>

#include "architectures/model_spec.h"
#include "base/json/json_view.h"

namespace bitfold {

constexpr size_t kMaxLayers = 4096;
constexpr size_t kMaxWidth = size_t{1} << 20;
constexpr size_t kMaxHeadDim = 4096;
constexpr size_t kMaxTaps = 64;
/// In all layers together.
constexpr size_t kMaxExperts = size_t{1} << 16;
constexpr size_t kMaxContext = size_t{1} << 30;

constexpr std::string_view kStillCompresses = "the model can still be compressed";

/// From 1 to `largest`. A `fallback` of 0 makes the key required.
size_t size_of(const JsonView& config, std::string_view key, size_t largest, size_t fallback = 0);
double positive_number(const JsonView& value);
Activation activation_of(const JsonView& config, std::string_view key, std::string_view fallback);

/// Refuses the key unless it is absent, null or false. `effect` says what it would do: "caps the logits".
void refuse_if_set(const JsonView& config, std::string_view key, std::string_view effect);

/// A model has a head if its class, when the config names one, ends with `class_ending`.
HeadSpec head_of(const JsonView& config, std::string_view class_ending, bool tied_by_default);

constexpr std::string_view kSliding = "sliding_attention";

/// For each layer, whether `layer_types` makes it `wanted` and not full attention. Empty with no such list.
std::vector<bool> layers_of_type(const JsonView& config, size_t layers, std::string_view wanted);
/// With no such list, all are but the last of every `period`.
std::vector<bool> layers_of_type(const JsonView& config, size_t layers, std::string_view wanted,
                                 size_t period);
size_t sliding_window_of(const JsonView& config, size_t fallback = 4096);
std::set<size_t> listed_layers(const JsonView& list);

}  // namespace bitfold
