#include "backends/linear.h"

#include <algorithm>

namespace bitfold {
namespace {

class SideBySide final : public Linear {
 public:
  SideBySide(std::vector<LinearPtr> parts, size_t out_features)
      : Linear(parts.front()->in_features(), out_features), parts_(std::move(parts)) {}

  void apply(ConstFloats x, Floats y) const override {
    size_t first = 0;
    for (const LinearPtr& part : parts_) {
      part->apply(x, y.slice_columns(first, part->out_features()));
      first += part->out_features();
    }
  }

 private:
  std::vector<LinearPtr> parts_;
};

class TransformedInput final : public Linear {
 public:
  TransformedInput(std::function<void(std::span<float>)> transform, LinearPtr inner)
      : Linear(inner->in_features(), inner->out_features()),
        transform_(std::move(transform)),
        inner_(std::move(inner)) {}

  void apply(ConstFloats x, Floats y) const override {
    Matrix transformed(x.rows, x.columns);
    for (size_t token = 0; token < x.rows; ++token) {
      std::ranges::copy(x.row(token), transformed.row(token).begin());
      transform_(transformed.row(token));
    }
    inner_->apply(transformed, y);
  }

 private:
  std::function<void(std::span<float>)> transform_;
  LinearPtr inner_;
};

}  // namespace

LinearPtr side_by_side(std::vector<LinearPtr> parts) {
  if (parts.size() == 1) return std::move(parts.front());
  size_t out_features = 0;
  for (const LinearPtr& part : parts) out_features += part->out_features();
  return std::make_unique<SideBySide>(std::move(parts), out_features);
}

LinearPtr with_input_transform(std::function<void(std::span<float>)> transform, LinearPtr inner) {
  return std::make_unique<TransformedInput>(std::move(transform), std::move(inner));
}

}  // namespace bitfold
