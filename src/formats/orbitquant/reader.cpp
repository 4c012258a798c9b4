#include <fmt/core.h>

#include "bitfold/error.h"
#include "formats/orbitquant/inventory.h"
#include "formats/orbitquant/orbitquant.h"
#include "formats/orbitquant/verify.h"

namespace bitfold::orbitquant {
namespace {

class OrbitReader final : public Reader {
 public:
  OrbitReader(const Checkpoint& checkpoint, const Manifest& inventory)
      : config_(inventory.config),
        bases_(config_, checkpoint.folder()),
        description_(describe_modules(inventory.modules, config_)) {
    for (size_t i = 0; i < inventory.modules.size(); ++i) {
      const PackedModule& module = inventory.modules[i];
      const StoredModule stored{module, &checkpoint.at(module.codes_name()),
                                &checkpoint.at(module.scales_name())};
      description_.modules[i].tensors = {*stored.codes, *stored.scales};  // a cast model has cast scales
      if (const Tensor* empty = checkpoint.find(tripwire(module.name).name)) {
        description_.modules[i].tensors.push_back(*empty);
      }
      modules_.emplace(module.name, stored);
    }
  }

  const Description& description() const override { return description_; }
  JsonView manifest() const override { return config_.json; }
  bool takes_activation_bits() const override { return true; }

  CodedMatrix matrix(const CompressedModule& module, ThreadPool& /*pool*/) const override {
    return modules_.at(module.name).matrix(config_, bases_);
  }

  void add_rounding(const CompressedModule& module, std::optional<size_t> asked,
                    CodedMatrix& matrix) const override {
    const size_t bits = asked.value_or(config_.rounds_activations ? config_.activation_bits : kUnroundedBits);
    if (!is_width(bits) && bits != kUnroundedBits) {
      throw UsageError(fmt::format("--activation-bits {}", bits), "OrbitQuant has no such width",
                       "use 2, 3, 4, 6, 8 or 16");
    }
    if (modules_.at(module.name).layout.storage == Storage::AdaLn) {
      matrix.runs_in_bfloat16 = true;
    } else if (bits != kUnroundedBits) {
      matrix.input.rounding = RoundDirection{bases_.codebook(matrix.columns(), bits), config_.activation_eps};
    }
  }

  double largest_relative_error(const CompressedModule& module) const override {
    const size_t bits = modules_.at(module.name).layout.bits;
    return bits > 4 ? 0.3 : bits == 4 ? 0.7 : Reader::largest_relative_error(module);
  }
  void verify_manifests(const Checkpoint& checkpoint) const override { verify_artifact(checkpoint); }
  void verify_module(const CompressedModule& module, const Checkpoint& /*checkpoint*/) const override {
    verify_scales(modules_.at(module.name));
  }

 private:
  Config config_;
  Bases bases_;
  Description description_;
  std::map<std::string, StoredModule> modules_;
};

}  // namespace

std::unique_ptr<Reader> open(const Checkpoint& checkpoint) {
  const std::optional<Manifest> inventory = take_inventory(checkpoint);
  return inventory ? std::make_unique<OrbitReader>(checkpoint, *inventory) : nullptr;
}

}  // namespace bitfold::orbitquant
