#include "jobs/compress/given_statistics.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/files/sha256.h"
#include "base/median.h"
#include "bitfold/error.h"
#include "containers/finite.h"
#include "containers/loaded_names.h"
#include "formats/module_names.h"

namespace bitfold {
namespace {

constexpr std::string_view kMakeAgain = "make it again from this model, with bitfold.torch.calibrate";

}  // namespace

GivenStatistics::GivenStatistics(const fs::path& file, const Checkpoint& source) : file_(file) {
  const SourceNames names(source);
  for (const std::string& listed : modules_with(file_, ".hessian")) {
    const std::optional<std::string> module = names.find(listed);
    if (!module) continue;
    modules_.emplace(*module, listed);
    modules_.emplace(loaded_name(source, *module), listed);
  }
  if (modules_.empty())
    throw Error(file.string(), "it has the statistics of none of the source's modules", kMakeAgain);
  for (const Module& module : classify_modules(source)) {
    if (!has(module)) continue;
    const Tensor& hessian = at(module.name, ".hessian");
    if (hessian.shape != Shape{module.in_features(), module.in_features()})
      hessian.fail(fmt::format("is not for {} inputs", module.in_features()), kMakeAgain);
  }
}

const Tensor& GivenStatistics::at(const std::string& module, const char* part) const {
  const Tensor& tensor = file_.at(modules_.at(module) + part).expect_dense_float();
  if (tensor.elements() == 0) tensor.fail("is empty", kMakeAgain);
  return tensor;
}

InputStatistics GivenStatistics::of(const Module& planned) const {
  const std::string& module = planned.name;
  const auto finite = [&](const char* part) -> const Tensor& {
    expect_finite(at(module, part));
    return at(module, part);
  };
  const Tensor& hessian = finite(".hessian");
  InputStatistics statistics{
      .tokens = static_cast<size_t>(std::clamp(finite(".tokens").floats().front(), 1.0F, 1e15F)),
      .hessian = Matrix(hessian.rows(), hessian.columns()),
      .peaks = {finite(".input_peaks").floats(), {{module, finite(".output_peaks").floats()}}}};
  hessian.read(0, statistics.hessian.values());
  hessian.release();
  for (size_t i = 0; i < hessian.rows(); ++i) statistics.mean_squares.push_back(statistics.hessian.row(i)[i]);
  if (std::ranges::min(statistics.mean_squares) < 0) hessian.fail("has a negative square", kMakeAgain);
  return statistics;
}

Sensitivities GivenStatistics::sensitivities(const Plan& plan) const {
  Sensitivities all;
  std::vector<double> per_weight;
  for (const Module& module : plan.sources) {
    if (!has(module) || file_.find(modules_.at(module.name) + ".sensitivity") == nullptr) continue;
    const Tensor& tensor = at(module.name, ".sensitivity");
    expect_finite(tensor);
    all[module.name] = std::abs(tensor.floats().front());
    per_weight.push_back(all[module.name] / static_cast<double>(module.weight->elements()));
  }
  if (all.empty()) return all;
  const double usual = median(per_weight);
  for (const Module& module : plan.sources)
    all.emplace(module.name, usual * static_cast<double>(module.weight->elements()));
  return all;
}

std::string GivenStatistics::digest() const { return sha256_of_file(file_.weight_files().front()); }

std::set<std::string> modules_without(const GivenStatistics& statistics, const Plan& plan) {
  std::set<std::string> lacking;
  for (const Module& module : plan.sources) {
    if (plan.calibrates(module) && !statistics.has(module)) lacking.insert(module.name);
  }
  return lacking;
}

}  // namespace bitfold
