// The options that say how messages go through a chat template.
#pragma once

#include <optional>

#include "base/json_view.h"
#include "base/options.h"
#include "text/chat_template.h"

namespace bitfold::cli {

OptionSpec variable_option();

/// An object of each `--var`, over the "tools", "documents" and "chat_template_kwargs" of `request`.
JsonView template_variables(const Options& options, const std::optional<JsonView>& request = {});

/// `--special-tokens-in-messages`.
OptionSpec special_tokens_option();
SpecialTokensInMessages special_tokens_in_messages(const Options& options);

}  // namespace bitfold::cli
