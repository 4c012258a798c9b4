#include <fmt/core.h>

#include "bitfold/error.h"
#include "formats/orbitquant/device.h"
#include "formats/orbitquant/inventory.h"
#include "formats/orbitquant/orbitquant.h"
#include "formats/orbitquant/rotated.h"
#include "formats/orbitquant/storage/adaln.h"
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

  void decode(const CompressedModule& module, size_t first_row, Floats rows) const override {
    const StoredModule& stored = modules_.at(module.name);
    if (stored.layout.storage == Storage::AdaLn) return decode_adaln(stored, config_, first_row, rows);
    decode_rotated(stored, bases_, first_row, rows);
  }

  LinearPtr exact_linear(const Projection& projection, Runtime& runtime) const override {
    const StoredModule& stored = modules_.at(projection.module.name);
    if (stored.layout.storage == Storage::AdaLn) {
      return adaln_linear(stored, config_, projection.bias, runtime);
    }
    return exact_rotated_linear({stored, projection.bias}, activations(runtime), bases_, runtime);
  }

  LinearPtr tuned_linear(std::span<const Projection> projections, Runtime& runtime) const override {
    std::vector<LinearPtr> linears;
    std::vector<RotatedProjection> sharing;
    const auto fuse = [&] {
      if (!sharing.empty()) {
        linears.push_back(integer_rotated_linear(sharing, activations(runtime), bases_, runtime));
      }
      sharing.clear();
    };
    for (const Projection& projection : projections) {
      const StoredModule& stored = modules_.at(projection.module.name);
      if (stored.layout.storage == Storage::Rotated && stored.layout.in_features <= kMaxIntegerWidth) {
        sharing.push_back({stored, projection.bias});
      } else {
        fuse();
        linears.push_back(exact_linear(projection, runtime));
      }
    }
    fuse();
    return side_by_side(std::move(linears));
  }

  std::vector<device::Matrix> device_matrices(const Projection& projection, Runtime& runtime) const override {
    const StoredModule& stored = modules_.at(projection.module.name);
    if (stored.layout.storage == Storage::AdaLn) return Reader::device_matrices(projection, runtime);
    return {device_matrix({stored, projection.bias}, activations(runtime), bases_)};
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
  Activations activations(const Runtime& runtime) const {
    const size_t bits = runtime.activation_bits.value_or(config_.rounds_activations ? config_.activation_bits
                                                                                    : kUnroundedBits);
    if (!is_width(bits) && bits != kUnroundedBits) {
      throw UsageError(fmt::format("--activation-bits {}", bits), "OrbitQuant has no such width",
                       "use 2, 3, 4, 6, 8 or 16");
    }
    return {bits, config_.activation_eps};
  }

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
