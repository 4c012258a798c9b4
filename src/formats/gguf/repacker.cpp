// `export MODEL OUT.gguf`: the same codes, in the block type that holds them.
#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/arithmetic.h"
#include "bitfold/error.h"
#include "formats/gguf/block_codec.h"
#include "formats/gguf/encoder.h"
#include "formats/gguf/model_writer.h"
#include "weights/decode.h"

namespace bitfold::gguf {
namespace {

constexpr size_t kSmallBlock = 32;

/// Whether every group's zero is its middle code.
bool is_symmetric(const CodedMatrix& matrix, const AffineTerm& term) {
  std::vector<float> scales(ceil_div(matrix.columns(), term.group_columns));
  std::vector<float> shifts(scales.size());
  const auto middle = static_cast<float>(1 << (term.bits - 1));
  for (size_t row = 0; row < matrix.rows; ++row) {
    term.read_factors(row, scales, shifts);
    if (!std::ranges::equal(scales, shifts,
                            [&](float scale, float shift) { return scale * middle == shift; }))
      return false;
  }
  return true;
}

void fill_from_table(const CodedMatrix& matrix, const TableTerm& term, const BlockLayout& layout, size_t row,
                     BlockRow& target) {
  term.read_codes(row, target.codes);
  for (uint8_t& code : target.codes)
    code = static_cast<uint8_t>(static_cast<int>(term.codebook->centroids[code]) - layout.levels.front());
  std::ranges::fill(target.scales, matrix.scales.empty() ? 1 : matrix.scales[row]);
}

void fill_from_groups(const CodedMatrix& matrix, const AffineTerm& term, const BlockLayout& layout,
                      size_t row, BlockRow& target) {
  term.read_codes(row, target.codes);
  const int rise = layout.has_mins ? 0 : -layout.levels.front() - (1 << (term.bits - 1));
  for (uint8_t& code : target.codes) code = static_cast<uint8_t>(code + rise);
  std::vector<float> scales(ceil_div(matrix.columns(), term.group_columns));
  std::vector<float> shifts(scales.size());
  term.read_factors(row, scales, shifts);
  for (size_t block = 0; block < target.scales.size(); ++block) {
    target.scales[block] = scales[block * kSmallBlock / term.group_columns];
    if (layout.has_mins) target.mins[block] = shifts[block * kSmallBlock / term.group_columns];
  }
}

class Repacker final : public ModelWriter {
 public:
  Repacker(const Checkpoint& source, std::optional<DType> dtype) : ModelWriter(source) {
    ThreadPool pool(1);
    std::vector<Type> types;
    for (size_t i = 0; i < matrices().size(); ++i) {
      const CodedMatrix matrix = read(i, pool);
      const Type type = is_float4(i) ? Type::MXFP4 : holder_of(matrix, matrices()[i]);
      types.push_back(dtype && info_of(type).dense ? type_of(*dtype) : type);
      plan().sources[i].weight->release();
    }
    const Mix* own = reader() != nullptr ? find_mix(reader()->manifest().string_or("gguf_mix", "")) : nullptr;
    lay_out(types, own != nullptr && !info_of(own->usual).dense ? own : nullptr);
    if (reader() != nullptr && own == nullptr) {
      mutable_plan().description.notes.emplace_back(
          "The codes are the model's own. Its scales are now float16, and each runtime rounds activations in "
          "its own way.");
    }
  }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const CodedMatrix matrix = read(index, context.runtime.pool);
    if (info_of(type(index)).dense) {
      write_floats(index, matrix, context);
    } else if (is_float4(index)) {
      copy_blocks(index, matrix, context);
    } else if (matrix.only_term<BlockTerm>() != nullptr) {
      context.writer.write_bytes(plan().file->tensors[index].name, 0, plan().sources[index].weight->bytes());
    } else {
      context.runtime.pool.for_each_run(matrix.rows, kDecodedRowsPerTask, [&](size_t first, size_t count) {
        write_blocks(index, first, repack(matrix, index, first, count), context.writer);
      });
    }
    return {};
  }

 private:
  std::vector<BlockRow> repack(const CodedMatrix& matrix, size_t index, size_t first_row,
                               size_t count) const {
    const BlockLayout& layout = codec_of(type(index)).coding.layout;
    const Order& columns = matrices()[index].columns;
    std::vector<BlockRow> rows(count, BlockRow(layout, matrix.columns()));
    for (size_t i = 0; i < count; ++i) {
      const auto* table = matrix.only_term<TableTerm>();
      table != nullptr
          ? fill_from_table(matrix, *table, layout, first_row + i, rows[i])
          : fill_from_groups(matrix, *matrix.only_term<AffineTerm>(), layout, first_row + i, rows[i]);
      to_stored_order<uint8_t>(columns, rows[i].codes);
      for (std::vector<float>* factors : {&rows[i].scales, &rows[i].mins})
        to_stored_order<float>(columns, *factors, layout.block_columns);
      const auto overflows = [](float value) { return std::abs(value) > Float16::kLargest; };
      if (std::ranges::any_of(rows[i].scales, overflows) || std::ranges::any_of(rows[i].mins, overflows))
        refuse(matrix, "has a scale beyond float16");
    }
    return rows;
  }

  Type holder_of(const CodedMatrix& matrix, const NamedModule& names) const {
    if (matrix.only_term<BlockTerm>() != nullptr)
      return find_type(reader()->find(names.module)->scheme)->type;
    const auto* floats = matrix.only_term<FloatTerm>();
    const auto* table = matrix.only_term<TableTerm>();
    const auto* groups = matrix.only_term<AffineTerm>();
    if (floats == nullptr && table == nullptr && groups == nullptr)
      refuse(matrix, "is coded with codebooks of vectors");
    if (matrix.input.transform)
      refuse(matrix,
             matrix.input.transform->hadamard_block > 1 ? "is rotated" : "has its columns in another order");
    if (floats != nullptr) {
      if (!is_dense_float(floats->dtype) || !matrix.scales.empty()) refuse(matrix, "is float8");
      return type_of(floats->dtype);
    }
    if (matrix.columns() % kSmallBlock != 0) refuse(matrix, "has rows that are not whole blocks of 32");
    for (size_t i = 0; groups != nullptr && i < names.columns.size(); ++i) {
      if (names.columns[i] % kSmallBlock != i % kSmallBlock)
        refuse(matrix, "has heads that are not whole blocks of 32");
    }
    return table != nullptr ? holder_of(matrix, table->codebook->centroids) : holder_of(matrix, *groups);
  }

  Type holder_of(const CodedMatrix& matrix, const std::vector<float>& centroids) const {
    if (centroids == int8_codebook()->centroids) return Type::Q8_0;
    if (centroids != std::vector<float>{-1, 0, 1}) refuse(matrix, "is coded with a codebook");
    return fitting(Type::TQ2_0, matrix.columns());
  }

  Type holder_of(const CodedMatrix& matrix, const AffineTerm& term) const {
    if (term.group_columns % kSmallBlock != 0)
      refuse(matrix, fmt::format("has groups of {}", term.group_columns));
    if (is_symmetric(matrix, term))
      return term.bits <= 4 ? Type::Q4_0 : term.bits == 5 ? Type::Q5_0 : Type::Q8_0;
    if (term.bits > 5) refuse(matrix, fmt::format("has zero points at {} bits", term.bits));
    return term.bits <= 4 ? Type::Q4_1 : Type::Q5_1;
  }

  [[noreturn]] void refuse(const CodedMatrix& matrix, std::string_view cause) const {
    throw Error(source().path().string(),
                fmt::format("{} {}, so no block type of GGUF holds its codes", matrix.name, cause),
                "run `bitfold compress DENSE OUT.gguf` on the model that it was made from, or else on what "
                "`bitfold export MODEL FOLDER` writes");
  }
};

}  // namespace

std::unique_ptr<Encoder> plan_repacking(const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<Repacker>(source, recipe.dtype);
}

}  // namespace bitfold::gguf
