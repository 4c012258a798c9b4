#include "formats/credits.h"

#include <fmt/core.h>

#include "base/strings.h"

namespace bitfold {

std::string Quality::sentence() const {
  if (states) {
    return fmt::format(
        "On {} held-out tokens, the final hidden states differ from the source's by {:.1f}%, with a cosine "
        "of {:.4f}.",
        format_count(tokens), 100 * states->relative_error, states->cosine);
  }
  return fmt::format(
      "On {} held-out tokens that the source wrote, the KL divergence from it is {:.4f}, and the "
      "top token is the same for {:.1f}%.",
      format_count(tokens), kl, 100 * top1_agreement);
}

}  // namespace bitfold
