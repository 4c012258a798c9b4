#include <algorithm>
#include <map>

#include "formats/vptq/config.h"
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

  CodedMatrix matrix(const CompressedModule& module, ThreadPool& /*pool*/) const override {
    return modules_.at(module.name).matrix();
  }

  void verify_manifests(const Checkpoint& checkpoint) const override { verify_config(checkpoint); }
  void verify_module(const CompressedModule& module, const Checkpoint& checkpoint) const override {
    verify_indices(modules_.at(module.name), checkpoint);
  }
  bool holds_integers(const TensorSpec& tensor) const override { return names_integers(tensor.name); }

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
