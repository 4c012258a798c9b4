// Results as JSON: what `--json` prints, and the public API returns.
#pragma once

#include "jobs/compress/compress.h"
#include "jobs/evaluate.h"
#include "jobs/verify/verify.h"

namespace bitfold {

Json summary_json(const Summary& summary);
Json compression_json(const CompressResult& result);
Json verification_json(const Verification& result);
/// `context` is the length of the windows.
Json evaluation_json(const Evaluation& result, size_t context);

}  // namespace bitfold
