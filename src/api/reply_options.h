// The options that say how messages go through a chat template.
#pragma once

#include <optional>

#include "base/json/json_view.h"
#include "base/options.h"

namespace bitfold::cli {

OptionSpec variable_option();

/// An object of each `--var`, over the "tools", "documents" and "chat_template_kwargs" of `request`.
JsonView template_variables(const Options& options, const std::optional<JsonView>& request = {});

}  // namespace bitfold::cli
