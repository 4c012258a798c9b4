#include <algorithm>
#include <map>

#include "formats/vptq/config.h"
#include "formats/vptq/device.h"
#include "formats/vptq/linear.h"
#include "formats/vptq/verify.h"
#include "formats/vptq/vptq.h"

namespace bitfold::vptq {
namespace {

/// Those that have a codebook, and those that the config names and that have no dense weight either.
std::vector<std::string> quantized_modules(const Checkpoint& checkpoint, const Config& config) {
  std::vector<std::string> names;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.ends_with(kCentroidsSuffix)) continue;
    const std::string name = tensor.name.substr(0, tensor.name.rfind(kCentroidsSuffix));
    if (config.find(name) != nullptr) {
      names.push_back(name);
    } else if (checkpoint.find(name + kIndicesSuffix) != nullptr) {
      checkpoint.check(name, [&] {
        tensor.fail("is a VPTQ codebook, but the config has no entry for its module",
                    "restore the config that was saved with the weights");
      });
    }
  }
  for (const auto& [name, layout] : config.by_name) {
    if (checkpoint.find(name + kCentroidsSuffix) == nullptr && checkpoint.find(name + ".weight") == nullptr) {
      names.push_back(name);
    }
  }
  std::ranges::sort(names, precedes_in_model);
  return names;
}

class VptqReader final : public Reader {
 public:
  VptqReader(const Checkpoint& checkpoint, const Config& config, const std::vector<std::string>& names)
      : checkpoint_(checkpoint), description_{.method = format().info().name} {
    for (const std::string& name : names) {
      const Layout& layout = *config.find(name);
      if (!checkpoint.check(name, [&] { modules_.try_emplace(name, checkpoint, name, layout); })) continue;
      description_.modules.push_back({.name = name,
                                      .scheme = layout.scheme(),
                                      .dense_shape = {layout.rows, layout.columns},
                                      .tensors = modules_.at(name).tensors()});
    }
  }

  const Description& description() const override { return description_; }
  JsonView manifest() const override { return *checkpoint_.config(); }

  void decode(const CompressedModule& module, size_t first_row, Floats rows) const override {
    modules_.at(module.name).decode(first_row, rows);
  }

  /// Each projection orders and scales the input in its own way, so they have nothing to share.
  LinearPtr tuned_linear(std::span<const Projection> projections, Runtime& runtime) const override {
    std::vector<LinearPtr> parts;
    for (const auto& [module, bias] : projections) {
      const StoredModule& stored = modules_.at(module.name);
      parts.push_back(packed_linear(stored, bias, runtime));
      stored.release();
    }
    return side_by_side(std::move(parts));
  }

  void verify_manifests(const Checkpoint& checkpoint) const override { verify_config(checkpoint); }
  void verify_module(const CompressedModule& module, const Checkpoint& checkpoint) const override {
    verify_indices(modules_.at(module.name), checkpoint);
  }
  bool holds_integers(const TensorSpec& tensor) const override { return names_integers(tensor.name); }

  std::vector<device::Matrix> device_matrices(const Projection& projection,
                                              Runtime& /*runtime*/) const override {
    return vptq::device_matrices(modules_.at(projection.module.name), projection.bias);
  }

 private:
  const Checkpoint& checkpoint_;
  Description description_;
  std::map<std::string, StoredModule> modules_;
};

}  // namespace

std::unique_ptr<Reader> open(const Checkpoint& checkpoint) {
  const std::optional<Config> config =
      checkpoint.config() ? parse_config(*checkpoint.config()) : std::nullopt;
  const std::vector<std::string> names = quantized_modules(checkpoint, config.value_or(Config{}));
  return config ? std::make_unique<VptqReader>(checkpoint, *config, names) : nullptr;
}

}  // namespace bitfold::vptq
