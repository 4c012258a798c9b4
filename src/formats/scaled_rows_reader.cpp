#include "formats/scaled_rows_reader.h"

#include <algorithm>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "containers/modules.h"

namespace bitfold {

// The method that writes such rows as they are is SlideSparse at 2:2.
JsonView ScaledRowsReader::manifest() const {
  const ScaledRows& rows = first_rows();
  const bool is_ternary = rows.dtype() != rows.weight().dtype;
  return JsonView::parse(
      fmt::format(
          R"({{"Z": 2, "L": 2, "window_size": 4, "extra": {{"skip_slide": true, "bitnet": {}, "output_dtype": "{}"}}}})",
          is_ternary, code_type_name(rows.dtype())),
      checkpoint_.path().string());
}

CodedMatrix ScaledRowsReader::matrix(const CompressedModule& module, ThreadPool& pool) const {
  return rows_.at(module.name)->matrix(pool);
}

void ScaledRowsReader::add_rounding(const CompressedModule& module, std::optional<size_t> bits,
                                    CodedMatrix& matrix) const {
  const DType dtype = rows_.at(module.name)->dtype();
  if (bits && bits != 16 && !(bits == 8 && is_scaled(dtype))) {
    throw Error(
        checkpoint_.path().string(),
        fmt::format("--activation-bits {} does not go with its {} weights", *bits, code_type_name(dtype)),
        is_scaled(dtype) ? "use 8 or 16" : "leave the option out");
  }
  if (!is_scaled(dtype) || (bits ? bits == 16 : !rounds_inputs_)) return;
  // Ternary weights take BitNet's int8 activations, whichever 8-bit type holds them.
  matrix.input.rounding = RoundByPeak{matrix.only_term<TableTerm>() != nullptr ? DType::I8 : DType::F8_E4M3};
}

double ScaledRowsReader::largest_relative_error(const CompressedModule& module) const {
  const Tensor* scales = rows_.at(module.name)->stored_scales();
  return scales != nullptr && scales->elements() > 1 ? 0.3 : Reader::largest_relative_error(module);
}

const ScaledRows* ScaledRowsReader::find_rows(const std::string& module) const {
  const auto entry = rows_.find(module);
  return entry == rows_.end() ? nullptr : entry->second.get();
}

const ScaledRows* ScaledRowsReader::add(const std::string& module,
                                        FunctionRef<std::unique_ptr<ScaledRows>()> open_rows,
                                        FunctionRef<std::string(const ScaledRows&)> scheme_of) {
  std::unique_ptr<ScaledRows> rows;
  if (!checkpoint_.check(module, [&] { rows = open_rows(); })) return nullptr;
  description_.modules.push_back(rows->describe(scheme_of(*rows)));
  return (rows_[module] = std::move(rows)).get();
}

void ScaledRowsReader::add_other(CompressedModule module) {
  std::vector<CompressedModule>& modules = description_.modules;
  modules.insert(std::ranges::upper_bound(modules, module.name, precedes_in_model, &CompressedModule::name),
                 std::move(module));
}

void ScaledRowsReader::add_if_scaled(const std::string& module) {
  if (checkpoint_.find(module + ScaledRows::kScaleSuffix) == nullptr &&
      !is_scaled(checkpoint_.at(module + ".weight").dtype))
    return;
  add(
      module, [&] { return std::make_unique<ScaledRows>(checkpoint_, module); },
      [](const ScaledRows& rows) { return std::string(code_type_name(rows.dtype())); });
}

void ScaledRowsReader::require_modules() const {
  if (!description_.modules.empty()) return;
  throw Error(checkpoint_.path().string(),
              fmt::format("it declares {}, but has no such weights", description_.method),
              "check that the weights, the config and any manifest belong to one model");
}

}  // namespace bitfold
