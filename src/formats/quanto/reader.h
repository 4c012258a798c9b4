#pragma once

#include <map>

#include "formats/quanto/stored_module.h"
#include "formats/reader.h"

namespace bitfold::quanto {

class QuantoReader final : public Reader {
 public:
  QuantoReader(const Checkpoint& checkpoint, Contents contents);

  const Description& description() const override { return description_; }
  JsonView manifest() const override;
  void decode(const CompressedModule& module, size_t first_row, Floats rows) const override;
  double largest_relative_error(const CompressedModule& module) const override;
  LinearPtr exact_linear(const Projection& projection, Runtime& runtime) const override;
  LinearPtr tuned_linear(std::span<const Projection> projections, Runtime& runtime) const override;
  std::vector<device::Matrix> device_matrices(const Projection& projection, Runtime& runtime) const override;

  /// Throws unless the checkpoint says all that running this module needs.
  const StoredModule& runnable(const CompressedModule& module) const;

 private:
  const Checkpoint& checkpoint_;
  Contents contents_;
  std::map<std::string, StoredModule> modules_;
  Description description_;
};

/// Of a bare map.
Description describe_map(const Map& map);

}  // namespace bitfold::quanto
