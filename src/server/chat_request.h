// What only a chat's request has.
#pragma once

#include "server/parameters.h"

namespace bitfold::server {

JsonView read_messages(Parameters& parameters, const ServedModel& model);
/// All but the schema.
ReplyRules read_reply_rules(Parameters& parameters, const ServedModel& model);

}  // namespace bitfold::server
