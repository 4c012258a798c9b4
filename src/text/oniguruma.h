#pragma once

#include <string>
#include <string_view>

namespace bitfold {

/// Respells a pattern in Oniguruma's Ruby syntax, which tokenizer.json uses, so that PCRE2 reads it the same.
/// What cannot be respelled is an Error about `origin`; plain mistakes are left for PCRE2 to report.
std::string oniguruma_to_pcre2(std::string_view pattern, std::string_view origin);

}  // namespace bitfold
