// Both store a module with its inputs first. GPTQ packs codes along the inputs, and AWQ along the outputs.
#include "formats/gptq/gptq.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"
#include "formats/packed_groups.h"
#include "weights/bit_fields.h"

namespace bitfold::gptq {
namespace {

constexpr std::string_view kUseDense = "use the dense model that it was made from";

enum class Packing {
  Gptq,  ///< each zero point is stored less one
  GptqV2,
  Awq,
};

Packing packing_of(const JsonView& config) {
  const auto one_of = [&](std::initializer_list<const char*> keys, const std::vector<std::string>& known) {
    for (const char* key : keys) {
      if (!config.has(key)) continue;
      std::string value = ascii_lower(config.at(key).string());
      if (std::ranges::count(known, value) > 0) return value;
      config.at(key).fail(fmt::format("is {}, and bitfold reads only {}", printable(value), join(known)),
                          kUseDense);
    }
    return known.front();
  };
  if (config.has("rotation") || config.has("adapter"))
    config.fail("adds a rotation or an adapter, which bitfold does not follow", kUseDense);
  if (config.at("quant_method").string() == "gptq") {
    return one_of({"checkpoint_format", "format"}, {"gptq", "gptq_v2"}) == "gptq" ? Packing::Gptq
                                                                                  : Packing::GptqV2;
  }
  one_of({"version", "format"}, {"gemm"});
  return Packing::Awq;
}

/// One output's field in each row of a tensor. A word holds the even outputs of its eight, and then the odd.
void read_interleaved(const Tensor& tensor, size_t output, std::span<uint8_t> fields) {
  const size_t place = output % 2 * 4 + output % 8 / 2;
  const std::byte* byte = tensor.data + output / 8 * sizeof(uint32_t) + place / 2;
  const size_t stride = tensor.columns() * sizeof(uint32_t);
  for (size_t row = 0; row < fields.size(); ++row)
    fields[row] = static_cast<uint8_t>(byte[row * stride]) >> place % 2 * 4 & 15;
}

void read_gptq_zeros(const Tensor& tensor, size_t bits, bool adds_one, size_t output,
                     std::span<uint8_t> zeros) {
  // Fields start at a word's edge every 32 outputs.
  const size_t first_word = output / 32 * bits;
  std::array<uint32_t, 8> words{};
  const std::span run(words.data(), std::min(bits, tensor.columns() - first_word));
  for (size_t group = 0; group < zeros.size(); ++group) {
    read_words(tensor, group * tensor.columns() + first_word, 1, run);
    zeros[group] = static_cast<uint8_t>((read_field(words.data(), output % 32, bits) + (adds_one ? 1 : 0)) &
                                        low_bits(bits));
  }
}

PackedGroups open_module(const Checkpoint& checkpoint, const std::string& name, Packing packing,
                         const JsonView& config) {
  const Tensor& codes = checkpoint.at(name + ".qweight").expect_dtype(DType::I32);
  const Tensor& zeros = checkpoint.at(name + ".qzeros").expect_dtype(DType::I32);
  const Tensor& scales = checkpoint.at(name + ".scales").expect_dense_float();
  // The tensors decide, since a config may give some modules settings of their own.
  const size_t rows = scales.columns();
  const size_t bits = packing == Packing::Awq || rows == 0 ? 4 : zeros.columns() * 32 / rows;
  if (rows == 0 || codes.elements() == 0 || bits < 2 || bits > 8)
    zeros.fail("does not hold codes of 2 to 8 bits", kUseDense);
  const size_t columns = packing == Packing::Awq ? codes.rows() : codes.rows() * 32 / bits;
  const size_t declared = config.has("group_size") && config.at("group_size").integer() > 0
                              ? config.at("group_size").count()
                              : columns;
  const size_t group_columns = std::min(
      columns, ceil_div(columns, declared) == scales.rows() ? declared : ceil_div(columns, scales.rows()));
  const size_t row_words = ceil_div(rows * bits, 32);
  scales.expect_shape({ceil_div(columns, group_columns), rows});
  zeros.expect_shape({scales.rows(), row_words});
  codes.expect_shape({codes.rows(), packing == Packing::Awq ? row_words : rows});

  const bool transposed = names_conv1d(checkpoint, name);
  PackedGroups groups{{name,
                       "",
                       transposed ? Shape{columns, rows} : Shape{rows, columns},
                       transposed,
                       {codes, zeros, scales}},
                      bits,
                      group_columns,
                      &scales,
                      {1, rows}};
  if (packing == Packing::Awq) {
    groups.read_codes = std::bind_front(read_interleaved, std::cref(codes));
    groups.read_zeros = std::bind_front(read_interleaved, std::cref(zeros));
  } else {
    groups.read_codes = [&codes, bits](size_t row, std::span<uint8_t> fields) {
      std::vector<uint32_t> words(codes.rows());
      read_words(codes, row, codes.columns(), words);
      unpack_fields(words, bits, fields);
    };
    groups.read_zeros = std::bind_front(read_gptq_zeros, std::cref(zeros), bits, packing == Packing::Gptq);
  }
  if (const Tensor* order = checkpoint.find(name + ".g_idx")) {
    groups.column_groups = &order->expect_dtype(DType::I32).expect_shape({columns});
    groups.module.tensors.push_back(*order);
  }
  groups.module.scheme = groups.scheme();
  return groups;
}

class GptqReader final : public Reader {
 public:
  GptqReader(const Checkpoint& checkpoint, const JsonView& config)
      : origin_(checkpoint.path()), description_{config.at("quant_method").string()} {
    const Packing packing = packing_of(config);
    for (const std::string& name : modules_with(checkpoint, ".qweight")) {
      checkpoint.check(name, [&] {
        description_.modules.push_back(
            modules_.emplace(name, open_module(checkpoint, name, packing, config)).first->second.module);
      });
    }
    if (modules_.empty())
      config.fail(fmt::format("declares {}, but the weights have no such codes", description_.method),
                  "check that the weights and the config belong to one model");
  }

  const Description& description() const override { return description_; }
  JsonView manifest() const override {
    return compressed_tensors::manifest_of({.bits = modules_.begin()->second.bits, .is_packed = true},
                                           origin_);
  }
  CodedMatrix matrix(const CompressedModule& module, ThreadPool& /*pool*/) const override {
    return modules_.at(module.name).matrix();
  }

 private:
  std::string origin_;
  Description description_;
  std::map<std::string, PackedGroups> modules_;
};

}  // namespace

std::unique_ptr<Reader> open(const Checkpoint& checkpoint) {
  for (const char* method : {"gptq", "awq"}) {
    if (const std::optional<JsonView> config = find_quantization(checkpoint, method))
      return std::make_unique<GptqReader>(checkpoint, *config);
  }
  return nullptr;
}

}  // namespace bitfold::gptq
