// The options that say how messages go through a chat template, and what the reply may be.
#pragma once

#include <optional>

#include "api/run_options.h"
#include "engine/chat/assistant.h"

namespace bitfold {

OptionSpec variable_option();

/// An object of each `--var`, over the "tools", "documents" and "chat_template_kwargs" of `request`.
JsonView template_variables(const Options& options, const std::optional<JsonView>& request = {});

/// `--json-schema`, whose value is a file, or the JSON itself.
OptionSpec schema_option();
std::optional<JsonView> json_schema(const Options& options);

/// Those two, `--tools`, `--tool-choice` and `--special-tokens-in-messages`.
OptionGroup reply_options();
ReplyRules reply_rules(const Options& options);

}  // namespace bitfold
