#pragma once

namespace bitfold {

enum class Activation { Identity, Silu, SquaredRelu, TanhGelu };

/// TanhGelu is x times the sigmoid of `kGeluLinear * x + kGeluCubic * x³`.
constexpr float kGeluLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

}  // namespace bitfold
