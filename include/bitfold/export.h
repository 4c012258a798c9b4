#pragma once

/// Marks what the shared library exports. Everything else in it is hidden.
#define BITFOLD_API [[gnu::visibility("default")]]
