#pragma once

#include "backends/cpu/sublayers/body.h"

namespace bitfold {

std::unique_ptr<const SublayerBody> make_body(const MlpSpec& spec, const BodyContext& context);

}  // namespace bitfold
