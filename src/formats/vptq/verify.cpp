#include "formats/vptq/verify.h"

#include <algorithm>
#include <array>

#include "formats/vptq/config.h"

namespace bitfold::vptq {

bool names_integers(std::string_view tensor) {
  constexpr std::array kSuffixes = {kIndicesSuffix, kResidualIndicesSuffix, kOutlierIndicesSuffix,
                                    kPermutationSuffix};
  return std::ranges::any_of(kSuffixes, [&](const char* suffix) { return tensor.ends_with(suffix); });
}

void verify_config(const Checkpoint& checkpoint) {
  const Config config = *parse_config(*checkpoint.config());
  for (const auto& entry : config.by_name) {
    checkpoint.check(entry.first, [&] { checkpoint.at(entry.first + kCentroidsSuffix); });
  }
}

void verify_indices(const StoredModule& module, const Checkpoint& checkpoint) {
  checkpoint.check([&] { module.column_order(); });
  for (const Band& band : module.layout().bands()) {
    if (module.layout().packed && !band.is_outliers) continue;  // a packed field has no spare values
    checkpoint.check([&] {
      std::vector<uint32_t> fields(band.columns);
      for (size_t row = 0; row < band.vector_rows; ++row) module.read_fields(band, row, fields);
    });
  }
}

}  // namespace bitfold::vptq
