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
  CodedMatrix matrix(const CompressedModule& module, ThreadPool& pool) const override;
  void add_rounding(const CompressedModule& module, std::optional<size_t> bits,
                    CodedMatrix& matrix) const override;
  double largest_relative_error(const CompressedModule& module) const override;

 private:
  const Checkpoint& checkpoint_;
  Contents contents_;
  std::map<std::string, StoredModule> modules_;
  Description description_;
};

/// Of a bare map.
Description describe_map(const Map& map);

}  // namespace bitfold::quanto
