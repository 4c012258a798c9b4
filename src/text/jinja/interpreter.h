#pragma once

#include "text/jinja/syntax.h"

namespace bitfold::jinja {

/// Renders `body`, under the thread's Budget. After a failure, `line` is where it happened.
TracedText interpret(const Body& body, Members variables, size_t& line);

}  // namespace bitfold::jinja
