#pragma once

#include "formats/slidesparse/contents.h"

namespace bitfold::slidesparse {

/// The report against the config and the tensors. A reader believes the tensors.
void verify_report(const Contents& contents, const Checkpoint& checkpoint);

/// That every row has the pattern and the values that the manifests promise.
void verify_rows(const Contents& contents, const StoredMatrix& matrix, const Checkpoint& checkpoint);

}  // namespace bitfold::slidesparse
