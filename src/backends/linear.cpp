#include "backends/linear.h"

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

}  // namespace

LinearPtr side_by_side(std::vector<LinearPtr> parts) {
  if (parts.size() == 1) return std::move(parts.front());
  size_t out_features = 0;
  for (const LinearPtr& part : parts) out_features += part->out_features();
  return std::make_unique<SideBySide>(std::move(parts), out_features);
}

}  // namespace bitfold
