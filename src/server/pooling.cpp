#include "server/pooling.h"

#include <algorithm>
#include <cmath>

#include "base/unsupported.h"

namespace bitfold::server {
namespace {

using Mode = Pooling::Mode;

/// A config names its modes, or in older files sets their flags.
struct Spelling {
  Mode mode;
  std::string_view name;
  std::string_view flag;
};

/// In the order in which flagged modes are joined.
constexpr Spelling kSpellings[] = {
    {Mode::First, "cls", "pooling_mode_cls_token"},
    {Mode::Max, "max", "pooling_mode_max_tokens"},
    {Mode::Mean, "mean", "pooling_mode_mean_tokens"},
    {Mode::MeanOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Mode::Last, "lasttoken", "pooling_mode_lasttoken"},
};

Mode mode_named(const JsonView& name) {
  const auto* spelling = std::ranges::find(kSpellings, name.string(), &Spelling::name);
  if (spelling != std::end(kSpellings)) return spelling->mode;
  refuse_unsupported(name, "is " + name.string() + ", which bitfold does not run",
                     "use `bitfold forward` for the hidden states");
}

std::vector<Mode> modes_of(const JsonView& config) {
  std::vector<Mode> modes;
  if (const std::optional<JsonView> names = config.find("pooling_mode")) {
    for (const JsonView& name : names->is_array() ? names->items() : std::vector{*names}) {
      modes.push_back(mode_named(name));
    }
    if (modes.empty() || modes.size() > std::size(kSpellings))
      names->fail("should name one to six modes", "correct the file");
    return modes;
  }
  for (const Spelling& spelling : kSpellings) {
    if (config.boolean_or(spelling.flag, false)) modes.push_back(spelling.mode);
  }
  return modes.empty() ? std::vector{Mode::Mean} : modes;
}

}  // namespace

Pooling Pooling::read(const JsonView& config) {
  return {modes_of(config), config.boolean_or("include_prompt", true)};
}

void Pooler::add(ConstFloats hidden) {
  for (size_t row = 0; row < hidden.rows; ++row) {
    if (++seen_ <= skipped_) continue;
    const bool is_first = seen_ == skipped_ + 1;
    auto part = pooled_.begin();
    for (const Mode mode : modes_) {
      const auto combine = [&](double state, double pooled) {
        switch (mode) {
          case Mode::First:
            return is_first ? state : pooled;
          case Mode::Last:
            return state;
          case Mode::Max:
            return is_first ? state : std::max(pooled, state);
          case Mode::WeightedMean:
            return pooled + static_cast<double>(seen_) * state;
          default:
            return pooled + state;
        }
      };
      part = std::transform(hidden.row(row).begin(), hidden.row(row).end(), part, part, combine);
    }
  }
}

std::vector<float> Pooler::result() const {
  const auto count = static_cast<double>(seen_ - skipped_);
  const auto divisor_of = [&](Mode mode) {
    if (mode == Mode::Mean) return count;
    if (mode == Mode::MeanOverRoot) return std::sqrt(count);
    return mode == Mode::WeightedMean ? count * static_cast<double>(skipped_ + 1 + seen_) / 2 : 1;
  };
  const size_t width = pooled_.size() / modes_.size();
  std::vector<float> vector(pooled_.size());
  for (size_t i = 0; i < vector.size(); ++i)
    vector[i] = static_cast<float>(pooled_[i] / divisor_of(modes_[i / width]));
  return vector;
}

}  // namespace bitfold::server
