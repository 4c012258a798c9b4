#include "server/pooling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/json_view.h"
#include "base/model_file.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::server {
namespace {

using Mode = Pooling::Mode;

/// A config names its mode, or in older files sets one flag.
struct Spelling {
  Mode mode;
  std::string_view name;
  std::string_view flag;
};

constexpr Spelling kSpellings[] = {
    {Mode::First, "cls", "pooling_mode_cls_token"},
    {Mode::Last, "lasttoken", "pooling_mode_lasttoken"},
    {Mode::Max, "max", "pooling_mode_max_tokens"},
    {Mode::Mean, "mean", "pooling_mode_mean_tokens"},
    {Mode::MeanOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
};

constexpr std::string_view kUsualFolder = "1_Pooling";
constexpr std::string_view kFix = "use `bitfold forward` for the hidden states";

Mode read_mode(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  if (!has_model_file(path)) throw Error(path.string(), "it is missing", "download or copy the model again");
  const JsonView config = JsonView::read(path);
  const std::optional<JsonView> name = config.find("pooling_mode");
  std::vector<Mode> modes;
  for (const Spelling& spelling : kSpellings) {
    const bool chosen =
        name ? name->is_string() && name->string() == spelling.name : config.boolean_or(spelling.flag, false);
    if (chosen) modes.push_back(spelling.mode);
  }
  if (modes.size() != 1) config.fail("does not choose exactly one known pooling mode", kFix);
  return modes.front();
}

}  // namespace

bool Pooling::is_in(const fs::path& folder) {
  return fs::exists(folder / "modules.json") || fs::exists(folder / kUsualFolder);
}

Pooling Pooling::read(const fs::path& folder) {
  if (!is_in(folder)) return {};
  const std::optional<JsonView> modules = JsonView::read_if_present(folder / "modules.json");
  if (!modules) return {.mode = read_mode(folder / kUsualFolder)};

  Pooling pooling{.normalizes = false};
  for (const JsonView& module : modules->items()) {
    const JsonView type = module.at("type");
    if (type.string().ends_with(".Pooling")) {
      const JsonView path = module.at("path");
      if (!glob_match("[0-9]_Pooling", path.string()))
        path.fail("is not a pooling folder", "correct the file");
      pooling.mode = read_mode(folder / path.string());
    } else if (type.string().ends_with(".Normalize")) {
      pooling.normalizes = true;
    } else if (!type.string().ends_with(".Transformer")) {
      type.fail("is " + type.string() + ", which bitfold does not run", kFix);
    }
  }
  return pooling;
}

void Pooler::add(ConstFloats hidden) {
  for (size_t row = 0; row < hidden.rows; ++row) {
    const auto position = static_cast<double>(++tokens_);
    const auto combine = [&](double pooled, double state) {
      if (tokens_ == 1) return state;
      switch (pooling_.mode) {
        case Mode::First:
          return pooled;
        case Mode::Last:
          return state;
        case Mode::Max:
          return std::max(pooled, state);
        case Mode::WeightedMean:
          return pooled + position * state;
        default:
          return pooled + state;
      }
    };
    std::ranges::transform(pooled_, hidden.row(row), pooled_.begin(), combine);
  }
}

std::vector<float> Pooler::result() const {
  constexpr double kSmallestNorm = 1e-12;
  const auto count = static_cast<double>(tokens_);
  double divisor = 1;
  if (pooling_.mode == Mode::Mean) divisor = count;
  if (pooling_.mode == Mode::MeanOverRoot) divisor = std::sqrt(count);
  if (pooling_.mode == Mode::WeightedMean) divisor = count * (count + 1) / 2;
  if (pooling_.normalizes) {
    const double squares = std::inner_product(pooled_.begin(), pooled_.end(), pooled_.begin(), 0.0);
    divisor = std::max(std::sqrt(squares), kSmallestNorm);
  }
  std::vector<float> vector(pooled_.size());
  std::ranges::transform(pooled_, vector.begin(),
                         [&](double value) { return static_cast<float>(value / divisor); });
  return vector;
}

}  // namespace bitfold::server
