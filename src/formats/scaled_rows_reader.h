#pragma once

#include <map>
#include <memory>

#include "containers/modules.h"
#include "formats/reader.h"
#include "formats/scaled_rows.h"

namespace bitfold {

/// A checkpoint whose modules are ScaledRows, and whose activations are rounded by their peak or not at all.
class ScaledRowsReader : public Reader {
 public:
  ScaledRowsReader(const Checkpoint& checkpoint, Description description)
      : checkpoint_(checkpoint), description_(std::move(description)) {}

  const Description& description() const override { return description_; }
  JsonView manifest() const override;
  CodedMatrix matrix(const CompressedModule& module, ThreadPool& pool) const override;
  void add_rounding(const CompressedModule& module, std::optional<size_t> bits,
                    CodedMatrix& matrix) const override;
  bool takes_activation_bits() const override { return true; }
  double largest_relative_error(const CompressedModule& module) const override;

  /// Null for a dense module.
  const ScaledRows* find_rows(const std::string& module) const;
  const ScaledRows& first_rows() const { return *rows_.at(description_.modules.front().name); }

  /// Adds what `open_rows` gives, and returns it. Null if it has a problem, which `verify` has recorded.
  const ScaledRows* add(const std::string& module, FunctionRef<std::unique_ptr<ScaledRows>()> open_rows,
                        FunctionRef<std::string(const ScaledRows&)> scheme_of);
  /// Adds the module as it is if it has 8-bit weights or a scale, since each needs the other.
  void add_if_scaled(const std::string& module);
  void add_note(std::string note) { description_.notes.push_back(std::move(note)); }
  void leave_inputs_unrounded() { rounds_inputs_ = false; }
  /// Throws if nothing was added.
  void require_modules() const;

 protected:
  /// For a module that the derived class reads. Modules stay in the model's order.
  void add_other(CompressedModule module);

 private:
  const Checkpoint& checkpoint_;
  Description description_;
  std::map<std::string, std::unique_ptr<ScaledRows>> rows_;
  bool rounds_inputs_ = true;
};

}  // namespace bitfold
