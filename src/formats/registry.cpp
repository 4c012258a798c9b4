#include "formats/registry.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/orbitquant/orbitquant.h"
#include "formats/quanto/quanto.h"
#include "formats/slidesparse/slidesparse.h"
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
      &quanto::format(),
      &orbitquant::format(),
      &slidesparse::format(),
      &vptq::format(),
  };
  return formats;
}

const Format& format_named(std::string_view method) {
  for (const Format* format : all_formats()) {
    if (format->info().name == method) return *format;
  }
  throw UsageError(fmt::format("--method {}", method), "there is no such method",
                   "use one of: " + method_names());
}

std::unique_ptr<Reader> detect_format(const Checkpoint& checkpoint) {
  for (const Format* format : all_formats()) {
    if (std::unique_ptr<Reader> reader = format->open(checkpoint)) return reader;
  }
  return nullptr;
}

std::unique_ptr<Reader> open_reader(const Checkpoint& checkpoint) {
  if (std::unique_ptr<Reader> reader = detect_format(checkpoint)) return reader;
  if (const std::optional<std::string> scheme = declared_quantization(checkpoint)) {
    throw Error(checkpoint.path().string(),
                fmt::format("it is quantized with {}, which bitfold does not read", *scheme),
                "use the dense model that it was made from");
  }
  return nullptr;
}

std::optional<std::string> declared_quantization(const Checkpoint& checkpoint) {
  for (const char* key : {"quantization_config", "quant_config"}) {
    if (checkpoint.config() && checkpoint.config()->has(key)) {
      return checkpoint.config()->at(key).string_or("quant_method", "an unnamed method");
    }
  }
  return std::nullopt;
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
