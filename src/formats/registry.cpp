#include "formats/registry.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/bitnet/bitnet.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"
#include "formats/gguf/gguf.h"
#include "formats/gptq/gptq.h"
#include "formats/orbitquant/orbitquant.h"
#include "formats/quanto/quanto.h"
#include "formats/slidesparse/slidesparse.h"
#include "formats/stray_codes.h"
#include "formats/vptq/vptq.h"

namespace bitfold {
namespace {

std::string method_names() {
  std::vector<std::string> names;
  for (const Format* format : all_formats()) names.push_back(format->info().name);
  return join(names);
}

}  // namespace

std::span<const Format* const> all_formats() {
  static const std::array formats = {
      &gguf::format(),
      &quanto::format(),
      &orbitquant::format(),
      &slidesparse::format(),
      &vptq::format(),
      &compressed_tensors::format(),  // after SlideSparse, whose config is one of these
  };
  return formats;
}

const Format& format_named(std::string_view method) {
  for (const Format* format : all_formats()) {
    if (format->info().name == method) return *format;
  }
  for (const Format* format : all_formats()) {
    for (const std::string& preset : format->info().presets) {
      if (ascii_lower(preset) != ascii_lower(method)) continue;
      throw UsageError(fmt::format("--method {}", method), "that is a preset",
                       fmt::format("use --method {}:{}", format->info().name, preset));
    }
  }
  throw UsageError(fmt::format("--method {}", method), "there is no such method",
                   "use one of: " + method_names());
}

std::unique_ptr<Reader> detect_format(const Checkpoint& checkpoint) {
  for (const Format* format : all_formats()) {
    if (std::unique_ptr<Reader> reader = format->open(checkpoint)) return reader;
  }
  // These are read, but not written.
  std::unique_ptr<Reader> reader = bitnet::open(checkpoint);
  return reader ? std::move(reader) : gptq::open(checkpoint);
}

std::unique_ptr<Reader> open_reader(const Checkpoint& checkpoint) {
  std::unique_ptr<Reader> reader = detect_format(checkpoint);
  if (const std::optional<JsonView> declared = reader ? std::nullopt : find_quantization(checkpoint)) {
    throw Error(checkpoint.path().string(),
                fmt::format("it is quantized with {}, which bitfold does not read",
                            declared->string_or("quant_method", "an unnamed method")),
                "use the dense model that it was made from");
  }
  // `verify` lists each such tensor as one too many.
  if (!checkpoint.is_being_verified()) {
    refuse_stray_codes(checkpoint,
                       reader ? reader->description().modules : std::span<const CompressedModule>());
  }
  return reader;
}

Description describe_manifest(const JsonView& manifest) {
  if (manifest.is_object()) {
    for (const Format* format : all_formats()) {
      if (std::optional<Description> description = format->describe(manifest)) return std::move(*description);
    }
  }
  manifest.fail("is not a manifest of any known method",
                "name a checkpoint, or a manifest of: " + method_names());
}

std::vector<std::string> format_side_files() {
  std::vector<std::string> names;
  for (const Format* format : all_formats()) {
    std::ranges::copy(format->info().own_files, std::back_inserter(names));
  }
  return names;
}

}  // namespace bitfold
