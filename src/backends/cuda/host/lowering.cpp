#include "backends/cuda/host/lowering.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "backends/integer_levels.h"
#include "base/arithmetic.h"
#include "bitfold/error.h"
#include "weights/sliding.h"

namespace bitfold {
namespace {

/// A table holds this many levels, and bytes are too coarse a stand-in for the activations of more.
constexpr size_t kTableLevels = 16;

std::span<uint8_t> as_codes(std::span<std::byte> bytes) {
  return {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()};
}

void lower_rounding(const Unrounded& /*rounding*/, device::Input& /*input*/) {}

void lower_rounding(const RoundByPeak& rounding, device::Input& input) {
  input.rounding = device::Rounding::ByPeak;
  input.codes = rounding.codes;
}

void lower_rounding(const RoundByScale& rounding, device::Input& input) {
  input.rounding = device::Rounding::ByScale;
  input.codes = rounding.codes;
  input.scale = rounding.scale;
}

void lower_rounding(const RoundDirection& rounding, device::Input& input) {
  const Codebook& codebook = *rounding.codebook;
  input.rounding = device::Rounding::Direction;
  input.boundaries = codebook.boundaries;
  input.epsilon = rounding.epsilon;
  if (codebook.centroids.size() > kTableLevels) {
    input.levels = codebook.centroids;
    input.codes = DType::F32;
    return;
  }
  const IntegerLevels& levels = int8_levels(codebook).back();
  input.levels.assign(levels.codes.begin(), levels.codes.end());
  input.scale = levels.scale;
}

class Lowering {
 public:
  explicit Lowering(const CodedMatrix& matrix) : matrix_(matrix) {}

  std::vector<device::Matrix> run() && {
    if (matrix_.runs_in_bfloat16) refuse("is defined in bfloat16");
    for (const Term& term : matrix_.terms) {
      columns_ = term.columns;
      std::visit([&](const auto& codes) { add(codes); }, term.codes);
      first_column_ += term.columns;
    }
    const bool is_rotated = matrix_.input.transform && matrix_.input.transform->hadamard_block > 1;
    if (matrix_.terms.size() > 1 && (is_rotated || matrix_.input.rounds()))
      refuse("rounds or rotates the input of several terms");
    if (parts_.size() > 1 && matrix_.output_rounding) refuse("rounds a sum of several terms");

    device::Matrix& first = parts_.front();
    first.bias = matrix_.bias;
    first.offsets = matrix_.row_offsets;
    first.scheme.input.offsets = matrix_.feature_offsets;
    if (matrix_.output_rounding) {
      first.scheme.output_codes = matrix_.output_rounding->codes;
      first.output_scale = matrix_.output_rounding->scale;
    }
    return std::move(parts_);
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error("--device cuda",
                fmt::format("module {} {}, and so runs only on the CPU", matrix_.name, cause),
                "use --device cpu");
  }

  /// Of the current term's columns.
  device::Input input() const {
    const InputStage& stage = matrix_.input;
    device::Input input{.features = stage.features};
    if (stage.transform) {
      const auto sources = std::span(stage.transform->sources).subspan(first_column_, columns_);
      const auto factors = std::span(stage.transform->factors).subspan(first_column_, columns_);
      input.sources.assign(sources.begin(), sources.end());
      input.factors.assign(factors.begin(), factors.end());
      input.hadamard_block = stage.transform->hadamard_block;
    } else if (columns_ < stage.features) {
      input.sources.resize(columns_);
      std::iota(input.sources.begin(), input.sources.end(), first_column_);
      input.factors.assign(columns_, 1);
    }
    std::visit([&](const auto& rounding) { lower_rounding(rounding, input); }, stage.rounding);
    return input;
  }

  device::Matrix& add_part(device::Coding coding) {
    parts_.push_back({.scheme = {.input = input(), .coding = coding},
                      .rows = matrix_.rows,
                      .scales = matrix_.scales,
                      .continues = !parts_.empty()});
    return parts_.back();
  }

  void add(const FloatTerm& term) {
    device::Matrix& part = add_part(device::Coding::Plain);
    part.scheme.dtype = term.dtype;
    part.read_row = term.read_row;
  }

  /// Three bits are held as four, and five or more as their levels' bytes.
  void add(const TableTerm& term) {
    const IntegerLevels& levels = int8_levels(*term.codebook).back();
    const bool has_table = levels.codes.size() <= kTableLevels;
    device::Matrix& part = add_part(has_table ? device::Coding::Table : device::Coding::Plain);
    part.scales.resize(part.rows, 1);
    for (float& scale : part.scales) scale *= levels.scale;
    if (has_table) {
      part.scheme.bits = levels.codes.size() <= 4 ? 2 : 4;
      std::ranges::copy(levels.codes, part.scheme.table.begin());
    }
    part.read_row = [&term, &levels, has_table](size_t row, std::span<std::byte> stored) {
      term.read_codes(row, as_codes(stored));
      if (term.codebook == int8_codebook()) return flip_top_bits(as_codes(stored));
      if (has_table) return;
      for (uint8_t& code : as_codes(stored)) code = static_cast<uint8_t>(levels.codes[code]);
    };

    const device::Input& input = part.scheme.input;
    if (term.sparse_group == 0 || input.rounding != device::Rounding::ByPeak || input.codes != DType::I8)
      return;
    part.scheme.slid_group = term.sparse_group;
    part.read_slid_row = [&term, columns = columns_](size_t row, Bytes slid) {
      read_slid_row(term, columns, row, slid);
    };
  }

  void add(const AffineTerm& term) {
    if (term.group_columns % 32 != 0 && term.group_columns < columns_)
      refuse(fmt::format("has groups of {}", term.group_columns));
    device::Matrix& part = add_part(device::Coding::Blocks);
    part.scheme.bits = term.bits;
    part.scheme.blocks = {
        .group_columns = term.group_columns, .block_columns = term.group_columns, .has_mins = true};
    part.read_blocks = [&term, columns = columns_](size_t row) {
      BlockRow blocks({.group_columns = term.group_columns, .block_columns = term.group_columns},
                      round_up(columns, term.group_columns));
      blocks.codes.resize(columns);
      term.read_codes(row, blocks.codes);
      term.read_factors(row, blocks.scales, blocks.mins);
      return blocks;
    };
  }

  void add(const BlockTerm& term) {
    const BlockLayout& layout = term.layout;
    device::Matrix& part = add_part(device::Coding::Blocks);
    part.scales.resize(part.rows, 1);
    for (float& scale : part.scales) scale *= layout.unit;
    if (layout.has_mins && layout.unit != 1) refuse("has both mins and a unit");
    const bool has_table = !layout.is_consecutive();
    if (has_table) std::ranges::copy(layout.levels, part.scheme.table.begin());
    part.scheme.bits = layout.bits();
    part.scheme.blocks = {layout.group_columns,
                          layout.block_columns,
                          layout.multiplier_bits,
                          layout.has_mins,
                          has_table,
                          has_table ? 0 : layout.levels.front()};
    part.read_blocks = [&term, columns = columns_](size_t row) {
      BlockRow blocks(term.layout, columns);
      term.read_row(row, blocks);
      return blocks;
    };
  }

  void add(const VectorTerm& term) {
    device::Matrix& part = add_part(device::Coding::Vectors);
    part.codebooks = {term.vector_len, term.centroid_bits, term.residual_bits, term.centroids,
                      term.residuals};
    part.read_fields = std::cref(term.read_fields);
  }

  const CodedMatrix& matrix_;
  size_t first_column_ = 0;
  size_t columns_ = 0;
  std::vector<device::Matrix> parts_;
};

}  // namespace

std::vector<device::Matrix> lower_for_cuda(const CodedMatrix& matrix) { return Lowering(matrix).run(); }

}  // namespace bitfold
