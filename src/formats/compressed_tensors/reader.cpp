#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "formats/bitnet/bitnet.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"
#include "formats/packed_groups.h"
#include "weights/bit_fields.h"

namespace bitfold::compressed_tensors {
namespace {

enum class DeclaredInputs { PerToken, Unrounded, Static };

constexpr std::string_view kUseDense = "use the dense model that it was made from";

constexpr const char* kUnroundedNote =
    "Its activations are not rounded symmetrically token by token. bitfold leaves them in float.";

/// Each of these changes what the weights mean, or how they are stored.
void refuse_extensions(const JsonView& quantization) {
  if (const auto transforms = quantization.find("transform_config");
      transforms && !transforms->members().empty()) {
    transforms->fail("rotates weights or activations, which bitfold does not follow", kUseDense);
  }
  const std::optional<JsonView> sparsity = quantization.find("sparsity_config");
  if (sparsity && sparsity->string_or("format", "dense") != "dense") {
    sparsity->at("format").fail("is not dense, the only one that bitfold reads", kUseDense);
  }
}

void require_eight_bit_weights(const JsonView& weights) {
  const std::string strategy = weights.string_or("strategy", "tensor");
  if (weights.count_or("num_bits", 8) != 8 || !weights.boolean_or("symmetric", true) ||
      (strategy != "channel" && strategy != "tensor")) {
    weights.fail("are not symmetric 8-bit weights with a scale for each channel or tensor", kUseDense);
  }
}

DeclaredInputs inputs_of(const JsonView& group) {
  const std::optional<JsonView> inputs = group.find("input_activations");
  if (!inputs) return DeclaredInputs::Unrounded;
  const bool per_token = inputs->count_or("num_bits", 8) == 8 && inputs->boolean_or("dynamic", false) &&
                         inputs->boolean_or("symmetric", true) &&
                         inputs->string_or("strategy", "token") == "token";
  return per_token ? DeclaredInputs::PerToken : DeclaredInputs::Static;
}

bool is_for_embeddings(const JsonView& group) {
  return group.has("targets") && group.at("targets").strings() == std::vector<std::string>{"Embedding"};
}

bool is_packed(const JsonView& group, const JsonView& quantization) {
  return group.string_or("format", quantization.string_or("format", "")) == "pack-quantized";
}

void follow_groups(std::span<const JsonView> groups, ScaledRowsReader& reader) {
  std::optional<DeclaredInputs> inputs;
  for (const JsonView& group : groups) {
    require_eight_bit_weights(group.at("weights"));
    if (is_for_embeddings(group)) continue;
    if (inputs && inputs != inputs_of(group))
      group.fail("treats activations unlike the other groups", kUseDense);
    inputs = inputs_of(group);
  }
  if (inputs != DeclaredInputs::PerToken) reader.leave_inputs_unrounded();
  if (inputs == DeclaredInputs::Static) reader.add_note(kUnroundedNote);
}

/// The columns of a packed module, if this is its scheme. Shapes tell schemes apart as well as targets would.
std::optional<size_t> columns_under(const JsonView& weights, const Tensor& codes, const Tensor& scales,
                                    size_t stated) {
  const size_t bits = weights.count_or("num_bits", 8);
  const std::string strategy =
      weights.string_or("strategy", weights.number_or("group_size", 0) > 0 ? "group" : "channel");
  if (weights.string_or("type", "int") != "int" || bits < 2 || bits > 8 ||
      (strategy != "group" && strategy != "channel" && strategy != "tensor")) {
    weights.fail("are not integers of 2 to 8 bits with a scale for each group, channel or tensor", kUseDense);
  }
  const size_t columns = stated > 0 ? stated : codes.columns() * 32 / bits;
  const size_t groups =
      strategy == "group"
          ? ceil_div(columns, std::clamp<size_t>(weights.at("group_size").count(), 1, columns))
          : 1;
  const bool fits = ceil_div(columns * bits, 32) == codes.columns() &&
                    scales.elements() == (strategy == "tensor" ? 1 : codes.rows() * groups);
  return fits ? std::optional(columns) : std::nullopt;
}

/// They are packed down the rows. One for a whole tensor is a plain byte.
void read_zeros(const Tensor& zeros, size_t bits, size_t row, std::span<uint8_t> codes) {
  if (zeros.dtype == DType::I8) {
    codes[0] = static_cast<uint8_t>(static_cast<int8_t>(*zeros.data) + (1 << (bits - 1)));
    return;
  }
  const size_t first_word = row / 32 * bits;
  std::array<uint32_t, 8> words{};
  for (size_t group = 0; group < codes.size(); ++group) {
    read_words(zeros, first_word * codes.size() + group, codes.size(),
               {words.data(), std::min(bits, zeros.rows() - first_word)});
    codes[group] = static_cast<uint8_t>(read_field(words.data(), row % 32, bits));
  }
}

class CompressedTensorsReader final : public ScaledRowsReader {
 public:
  CompressedTensorsReader(const Checkpoint& checkpoint, JsonView quantization)
      : ScaledRowsReader(checkpoint, {std::string(kMethod)}), quantization_(std::move(quantization)) {
    refuse_extensions(quantization_);
    std::vector<JsonView> packed;
    std::vector<JsonView> plain;
    for (const auto& [name, group] : quantization_.at("config_groups").members())
      (is_packed(group, quantization_) ? packed : plain).push_back(group);
    follow_groups(plain, *this);
    for (const std::string& module : modules_with(checkpoint, ".weight")) add_if_scaled(module);
    for (const std::string& module : modules_with(checkpoint, kPackedSuffix))
      checkpoint.check(module, [&] { add_packed(checkpoint, module, packed); });
    if (std::ranges::count(packed, DeclaredInputs::Static, inputs_of) > 0) add_note(kUnroundedNote);
    require_modules();
  }

  JsonView manifest() const override { return quantization_; }

  CodedMatrix matrix(const CompressedModule& module, ThreadPool& pool) const override {
    return packed_.contains(module.name) ? packed_.at(module.name).matrix()
                                         : ScaledRowsReader::matrix(module, pool);
  }

  void add_rounding(const CompressedModule& module, std::optional<size_t> bits,
                    CodedMatrix& matrix) const override {
    if (!packed_.contains(module.name)) return ScaledRowsReader::add_rounding(module, bits, matrix);
    if (bits && bits != 8 && bits != 16)
      quantization_.fail("takes --activation-bits only of 8 or 16", "use one of those");
    if (bits ? bits == 8 : rounded_.contains(module.name)) matrix.input.rounding = RoundByPeak{DType::I8};
  }

  double largest_relative_error(const CompressedModule& module) const override {
    return packed_.contains(module.name) ? kCoarsestError : ScaledRowsReader::largest_relative_error(module);
  }

 private:
  void add_packed(const Checkpoint& checkpoint, const std::string& name, std::span<const JsonView> groups) {
    const Tensor& codes = checkpoint.at(name + kPackedSuffix).expect_dtype(DType::I32);
    const Tensor& scales = checkpoint.at(name + ScaledRows::kScaleSuffix).expect_dense_float();
    const Tensor& shape = checkpoint.at(name + ".weight_shape").expect_shape({2});
    if (codes.shape.size() != 2 || codes.elements() == 0) codes.fail("is not a matrix", kUseDense);
    if (shape.dtype != DType::I32) shape.expect_dtype(DType::I64);
    uint32_t stated = 0;  // and still so, if only the headers were fetched
    std::memcpy(&stated, shape.data + shape.offset_of(1), sizeof stated);
    const Tensor* zeros = checkpoint.find(name + ".weight_zero_point");

    const auto group = std::ranges::find_if(groups, [&](const JsonView& each) {
      return columns_under(each.at("weights"), codes, scales, stated) &&
             (zeros != nullptr || each.at("weights").boolean_or("symmetric", true));
    });
    if (group == groups.end())
      codes.fail("fits none of the config's schemes",
                 "check that the weights and the config belong to one model");
    const JsonView weights = group->at("weights");
    const size_t bits = weights.count_or("num_bits", 8);
    const size_t columns = *columns_under(weights, codes, scales, stated);
    const size_t count = scales.elements() / codes.rows();
    PackedGroups packed{{name, "", {codes.rows(), columns}, false, {codes, scales, shape}},
                        bits,
                        count > 1 ? weights.at("group_size").count() : columns,
                        &scales,
                        {count, 1}};
    packed.read_codes = [&codes, bits](size_t row, std::span<uint8_t> fields) {
      std::vector<uint32_t> words(codes.columns());
      read_words(codes, row * words.size(), 1, words);
      unpack_fields(words, bits, fields);
    };
    if (zeros != nullptr) packed.module.tensors.push_back(*zeros);
    const auto is_asymmetric = [](const JsonView& each) {
      return !each.at("weights").boolean_or("symmetric", true);
    };
    if (zeros != nullptr && std::ranges::any_of(groups, is_asymmetric)) {
      scales.elements() == 1
          ? zeros->expect_dtype(DType::I8).expect_shape(scales.shape)
          : zeros->expect_dtype(DType::I32).expect_shape({ceil_div(codes.rows() * bits, 32), count});
      packed.read_zeros = std::bind_front(read_zeros, std::cref(*zeros), bits);
    }
    if (const Tensor* order = checkpoint.find(name + ".weight_g_idx")) {
      packed.column_groups = &order->expect_dtype(DType::I32).expect_shape({columns});
      packed.module.tensors.push_back(*order);
    }
    if (inputs_of(*group) == DeclaredInputs::PerToken) rounded_.insert(name);
    packed.module.scheme = packed.scheme();
    add_other(packed.module);
    packed_.emplace(name, std::move(packed));
  }

  JsonView quantization_;
  std::map<std::string, PackedGroups> packed_;
  /// Those of them whose activations are rounded.
  std::set<std::string> rounded_;
};

}  // namespace

void follow_config(const JsonView& quantization, ScaledRowsReader& reader) {
  refuse_extensions(quantization);
  std::vector<JsonView> groups;
  for (const auto& [name, group] : quantization.at("config_groups").members()) groups.push_back(group);
  follow_groups(groups, reader);
}

bool has_packed_weights(const Checkpoint& checkpoint) {
  return !modules_with(checkpoint, kPackedSuffix).empty();
}

std::unique_ptr<ScaledRowsReader> open(const Checkpoint& checkpoint) {
  const std::optional<JsonView> quantization = find_quantization(checkpoint, kMethod);
  if (!quantization) return nullptr;
  auto reader = std::make_unique<CompressedTensorsReader>(checkpoint, *quantization);
  if (!has_packed_weights(checkpoint)) bitnet::refuse_if_relabelled(checkpoint, *reader);
  return reader;
}

}  // namespace bitfold::compressed_tensors
