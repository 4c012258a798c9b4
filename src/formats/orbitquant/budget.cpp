#include "formats/orbitquant/budget.h"

#include <algorithm>

#include "base/json/json.h"

namespace bitfold::orbitquant {
namespace {

/// Of the best codebook for a normal variable, at each of `kWidths`.
constexpr std::array kDistortions = {0.1175, 0.0345, 0.0095, 0.00064, 0.00004};

/// Returns false if it changes nothing from the offer before.
bool offer(const Manifest& manifest, const Json& settings, std::vector<std::vector<Width>>& offered) {
  const std::string name = settings.dump();
  const Config config = with_widths(manifest.config, name);
  std::vector<PackedModule> modules = manifest.modules;
  assign_widths(modules, config);
  bool is_new = false;
  for (size_t i = 0; i < modules.size(); ++i) {
    const uint64_t bytes = modules[i].codes(config).byte_size() + modules[i].scales(config).byte_size();
    is_new |= offered[i].empty() || offered[i].back().bytes != bytes;
    offered[i].push_back(
        {name, bytes, kDistortions[std::ranges::find(kWidths, modules[i].bits) - kWidths.begin()]});
  }
  return is_new;
}

}  // namespace

std::vector<std::vector<Width>> offer_widths(const Manifest& manifest) {
  std::vector<std::vector<Width>> offered(manifest.modules.size());
  for (const size_t bits : kWidths) {
    for (const bool protects_interior : {false, true}) {
      for (const size_t protected_bits : kWidths) {
        if (protected_bits < bits || (protects_interior && bits > 2)) continue;
        Json settings = {{"weight_bits", bits},
                         {"lowbit_interior_protection", protects_interior},
                         {"lowbit_protected_bits", protected_bits}};
        for (size_t blocks = 0;; ++blocks) {
          settings["lowbit_boundary_protection"] = blocks;
          if (!offer(manifest, settings, offered) && blocks > 0) break;
        }
      }
    }
  }
  return offered;
}

Config with_widths(const Config& config, const std::string& name) {
  Json settings = config.json.value();
  settings.update(Json::parse(name));
  return make_config(settings, config.json.origin());
}

}  // namespace bitfold::orbitquant
