#pragma once

namespace bitfold {

enum class Activation { Identity, Silu, SquaredRelu, TanhGelu, Gelu, Sigmoid, ClampedSwiglu };

/// TanhGelu is x times the sigmoid of `kGeluLinear * x + kGeluCubic * x³`.
constexpr float kGeluLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

/// ClampedSwiglu is always gated: `gate * sigmoid(kSwigluSlope * gate) * (up + 1)`, where the gate is at most
/// the limit, and `up` is within it on both sides.
constexpr float kSwigluSlope = 1.702F;
constexpr float kSwigluLimit = 7;

}  // namespace bitfold
