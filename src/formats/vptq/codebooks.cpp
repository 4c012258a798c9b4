#include "formats/vptq/codebooks.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>

namespace bitfold::vptq {
namespace {

void subtract(std::span<const float> vector, std::span<const float> centroid, float* rest) {
  std::ranges::transform(vector, centroid, rest, std::minus());
}

}  // namespace

VectorRounder::VectorRounder(const Codebooks& codebooks, size_t beam, Runtime& runtime)
    : codebooks_(codebooks), beam_(std::min(beam, codebooks.main.rows())), main_(codebooks.main, runtime) {
  if (codebooks.residual.rows() > 0) residual_.emplace(codebooks.residual, runtime);
}

Choice VectorRounder::choose(std::span<const float> vector) const {
  if (!residual_) return {static_cast<uint16_t>(main_.find(vector.data()).index)};
  std::array<Match, Nearest::kMaxMatches> mains;
  main_.find(vector.data(), {mains.data(), beam_});
  Choice best;
  float least = std::numeric_limits<float>::infinity();
  for (const Match& main : std::span(mains).first(beam_)) {
    std::array<float, kLongestVector> rest;
    subtract(vector, codebooks_.main.row(main.index), rest.data());
    const Match residual = residual_->find(rest.data());
    if (residual.distance < least) {
      least = residual.distance;
      best = {static_cast<uint16_t>(main.index), static_cast<uint16_t>(residual.index)};
    }
  }
  return best;
}

Choice VectorRounder::round(std::span<float> vector) const {
  const Choice choice = choose(vector);
  subtract(vector, codebooks_.main.row(choice.main), vector.data());
  if (residual_) subtract(vector, codebooks_.residual.row(choice.residual), vector.data());
  return choice;
}

}  // namespace bitfold::vptq
