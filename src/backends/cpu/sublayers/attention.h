#pragma once

#include "backends/cpu/sublayers/body.h"

namespace bitfold {

std::unique_ptr<const SublayerBody> make_body(const AttentionSpec& spec, const BodyContext& context);

}  // namespace bitfold
