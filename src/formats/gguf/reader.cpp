#include "formats/gguf/reader.h"

#include <cmath>
#include <cstring>

#include "base/json/json.h"
#include "formats/gguf/block_codec.h"
#include "formats/gguf/mixes.h"

namespace bitfold::gguf {
namespace {

using StoredMatrix = GgufContainer::StoredMatrix;

FloatTerm float_term(const StoredMatrix& stored, const Tensor& bytes, DType dtype) {
  FloatTerm term{dtype, [bytes, names = stored.names, size = dtype_size(dtype)](
                            size_t row, std::span<std::byte> elements) {
                   const std::byte* source = bytes.row_data(names.place.stored_row(row));
                   if (names.columns.empty()) std::memcpy(elements.data(), source, elements.size());
                   for (size_t i = 0; i < names.columns.size(); ++i)
                     std::memcpy(&elements[i * size], source + names.columns[i] * size, size);
                 }};
  if (stored.names.place.rows.empty() && stored.names.columns.empty())
    term.stored = Tensor{{bytes.name, dtype, stored.info.shape}, bytes.file, bytes.data};
  return term;
}

BlockTerm block_term(const StoredMatrix& stored, const Tensor& bytes) {
  const BlockCodec& codec = codec_of(stored.info.type);
  return codec.term([&codec, &bytes, &names = stored.names](size_t row, BlockRow& target) {
    codec.unpack(bytes.row_data(names.place.stored_row(row)), target);
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::ranges::all_of(target.scales, is_finite) || !std::ranges::all_of(target.mins, is_finite))
      bytes.fail_not_finite(row);
  });
}

/// Blocks cannot be taken apart, so the token is put in their order.
std::shared_ptr<const Transform> gathering(const Order& columns) {
  if (columns.empty()) return nullptr;
  Transform transform{std::vector<uint32_t>(columns.size()), std::vector<float>(columns.size(), 1)};
  for (uint32_t feature = 0; feature < columns.size(); ++feature)
    transform.sources[columns[feature]] = feature;
  return std::make_shared<const Transform>(std::move(transform));
}

class GgufReader final : public Reader {
 public:
  GgufReader(const Checkpoint& checkpoint, const GgufContainer& container)
      : checkpoint_(checkpoint),
        mix_(find_mix(container.metadata().count_or("general.file_type", SIZE_MAX))) {
    description_.method = kMethod;
    for (StoredMatrix& stored : container.matrices()) {
      const std::string module = stored.names.module;
      if (checkpoint.find(module + ".weight") == nullptr) continue;  // `verify` has recorded why
      checkpoint.check(module,
                       [&] { description_.modules.push_back(describe_matrix(stored.names, stored.info)); });
      matrices_.emplace(module, std::move(stored));
    }
    if (mix_ != nullptr) description_.notes.push_back("Its type is " + std::string(mix_->name) + ".");
  }

  const Description& description() const override { return description_; }

  JsonView manifest() const override {
    Json manifest = {{"gguf_mix", mix_ != nullptr ? Json(mix_->name) : Json()},
                     {"gguf_types", Json::object()}};
    for (const CompressedModule& module : description_.modules) {
      const NamedModule& names = matrices_.at(module.name).names;
      if (names.place.first_row == 0) append_member(manifest["gguf_types"], names.stem(), module.scheme);
    }
    return JsonView::parse(manifest.dump(), checkpoint_.path().string());
  }

  CodedMatrix matrix(const CompressedModule& module, ThreadPool& /*pool*/) const override {
    const StoredMatrix& stored = matrices_.at(module.name);
    const Tensor& bytes = checkpoint_.at(module.name + ".weight");
    const size_t columns = stored.info.columns();
    const std::optional<DType> dense = info_of(stored.info.type).dense;
    return {.name = module.name,
            .rows = stored.info.rows(),
            .input = {columns, dense ? nullptr : gathering(stored.names.columns)},
            .terms = {dense ? Term{columns, float_term(stored, bytes, *dense)}
                            : Term{columns, block_term(stored, bytes)}}};
  }

  double largest_relative_error(const CompressedModule& module) const override {
    const double bits = *module.bits_per_weight();
    return bits >= 16 ? 0.01 : bits >= 8 ? 0.3 : bits >= 4 ? 0.7 : kCoarsestError;
  }

 private:
  const Checkpoint& checkpoint_;
  const Mix* mix_;
  Description description_;
  std::map<std::string, StoredMatrix> matrices_;
};

}  // namespace

const GgufContainer* container_of(const Checkpoint& checkpoint) {
  return dynamic_cast<const GgufContainer*>(&checkpoint.container());
}

std::unique_ptr<Reader> open(const Checkpoint& checkpoint) {
  const GgufContainer* container = container_of(checkpoint);
  return container != nullptr ? std::make_unique<GgufReader>(checkpoint, *container) : nullptr;
}

CompressedModule describe_matrix(const NamedModule& names, const TensorInfo& info) {
  return {.name = names.module,
          .scheme = std::string(info_of(info.type).name),
          .dense_shape = names.transposed ? Shape{info.columns(), info.rows()} : info.shape,
          .transposed = names.transposed,
          .tensors = {{names.module + ".weight", DType::U8, {info.rows(), info.row_bytes()}}}};
}

}  // namespace bitfold::gguf
