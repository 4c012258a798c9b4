#include "backends/cuda/host/lowering.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/core.h>

#include "backends/integer_levels.h"
#include "bitfold/error.h"
#include "weights/bit_fields.h"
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

void pack_blocks(const BlockRow& row, const device::Blocks& blocks, std::span<std::byte> stored) {
  const auto columns = static_cast<int>(row.codes.size());
  std::byte* next = stored.data();
  for (size_t first = 0; first < row.codes.size(); first += 8, next += blocks.bits) {
    uint64_t eight = 0;
    for (size_t i = 0; i < 8; ++i) eight |= uint64_t{row.codes[first + i]} << i * blocks.bits;
    std::memcpy(next, &eight, blocks.bits);
  }
  for (size_t group = 0; blocks.has_multipliers && group < row.multipliers.size(); ++group) {
    *next++ = static_cast<std::byte>(row.multipliers[group]);
    if (blocks.has_mins) *next++ = static_cast<std::byte>(row.min_multipliers[group]);
  }
  std::vector<float> scales;
  for (size_t block = 0; block < row.scales.size(); ++block) {
    scales.push_back(row.scales[block]);
    if (blocks.has_mins) scales.push_back(row.mins[block]);
  }
  narrow(blocks.has_bfloat16 ? DType::BF16 : DType::F16, scales, &stored[blocks.scale_offset(columns)]);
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

  /// Three bits are held as four. More are the sum of a plane of four, and one of two or four.
  void add(const AffineTerm& term) {
    if (term.group_columns % 32 != 0 && term.group_columns < columns_)
      refuse(fmt::format("has groups of {}", term.group_columns));
    const size_t groups = ceil_div(columns_, term.group_columns);
    std::vector<float> scales(matrix_.rows * groups);
    std::vector<float> shifts(scales.size());
    for (size_t row = 0; row < matrix_.rows; ++row) {
      term.read_factors(row, {&scales[row * groups], groups}, {&shifts[row * groups], groups});
    }
    add_plane(term, 0, term.bits <= 2 ? 2 : 4, scales, std::move(shifts));
    if (term.bits <= 4) return;
    for (float& scale : scales) scale *= 16;
    add_plane(term, 4, term.bits <= 6 ? 2 : 4, scales, std::vector<float>(scales.size()));
  }

  void add_plane(const AffineTerm& term, size_t lowest, size_t bits, std::vector<float> scales,
                 std::vector<float> shifts) {
    device::Matrix& part = add_part(device::Coding::Affine);
    part.scheme.bits = bits;
    part.scheme.group_columns = term.group_columns;
    part.group_scales = std::move(scales);
    part.group_shifts = std::move(shifts);
    part.read_row = [&term, lowest, bits](size_t row, std::span<std::byte> stored) {
      term.read_codes(row, as_codes(stored));
      if (term.bits <= bits) return;
      for (uint8_t& code : as_codes(stored)) code = static_cast<uint8_t>(code >> lowest & low_bits(bits));
    };
  }

  void add(const BlockTerm& term) {
    const BlockLayout& layout = term.layout;
    const bool is_affine =
        layout.is_consecutive() && layout.bits() <= 4 && layout.group_columns % 32 == 0 && !term.expand_row;
    if (is_affine) return add_as_affine(term);
    device::Matrix& part = add_part(device::Coding::Blocks);
    part.scales.resize(part.rows, 1);
    for (float& scale : part.scales) scale *= layout.unit;
    if (layout.has_mins && layout.unit != 1) refuse("has both mins and a unit");
    if (!layout.is_consecutive()) std::ranges::copy(layout.levels, part.scheme.table.begin());
    part.scheme.blocks = {static_cast<int>(layout.bits()),
                          static_cast<int>(layout.group_columns),
                          static_cast<int>(layout.block_columns),
                          layout.multiplier_bits > 0,
                          layout.has_mins,
                          layout.scale_type == DType::BF16,
                          !layout.is_consecutive(),
                          layout.levels.front()};
    part.read_row = [&term, blocks = part.scheme.blocks, columns = columns_](size_t row,
                                                                             std::span<std::byte> stored) {
      BlockRow source(term.layout, columns);
      term.read_row(row, source);
      pack_blocks(source, blocks, stored);
    };
  }

  /// That layout is a little larger, but runs on the tensor cores.
  void add_as_affine(const BlockTerm& term) {
    const BlockLayout& layout = term.layout;
    device::Matrix& part = add_part(device::Coding::Affine);
    part.scheme.bits = layout.bits() <= 2 ? 2 : 4;
    part.scheme.group_columns = layout.group_columns;
    BlockRow source(layout, columns_);
    for (size_t row = 0; row < matrix_.rows; ++row) {
      term.read_row(row, source);
      for (size_t group = 0; group < source.multipliers.size(); ++group) {
        const float scale = part.group_scales.emplace_back(source.group_scale(layout, group));
        part.group_shifts.push_back(source.group_min(layout, group) -
                                    scale * static_cast<float>(layout.levels.front()));
      }
    }
    part.read_row = [&term](size_t row, std::span<std::byte> stored) {
      BlockRow codes(term.layout, stored.size());
      term.read_row(row, codes);
      std::ranges::copy(codes.codes, as_codes(stored).begin());
    };
  }

  void add(const VectorTerm& term) {
    device::Matrix& part = add_part(device::Coding::Vectors);
    part.codebooks = {term.vector_len, term.centroid_bits, term.residual_bits, term.centroids,
                      term.residuals};
    part.read_row = [&term, columns = columns_](size_t vector_row, std::span<std::byte> stored) {
      std::vector<uint32_t> fields(columns);
      term.read_fields(vector_row, fields);
      std::vector<uint32_t> words(stored.size() / sizeof(uint32_t) + 1);  // fields may have no bits
      for (size_t i = 0; i < columns; ++i) write_field(words.data(), i, term.field_bits(), fields[i]);
      std::ranges::copy(std::as_bytes(std::span(words)).first(stored.size()), stored.begin());
    };
  }

  const CodedMatrix& matrix_;
  size_t first_column_ = 0;
  size_t columns_ = 0;
  std::vector<device::Matrix> parts_;
};

}  // namespace

std::vector<device::Matrix> lower_for_cuda(const CodedMatrix& matrix) { return Lowering(matrix).run(); }

}  // namespace bitfold
