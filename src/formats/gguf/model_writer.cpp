#include "formats/gguf/model_writer.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "bitfold/version.h"
#include "containers/finite.h"
#include "formats/gguf/block_codec.h"
#include "formats/gguf/reader.h"
#include "formats/gguf/tokenizer_keys.h"
#include "formats/registry.h"
#include "model/describe.h"
#include "model/embedding.h"
#include "weights/decode.h"

namespace bitfold::gguf {
namespace {

constexpr std::string_view kWriteFolder = "write a folder instead, with another method";

ModelSpec describe_for_gguf(const Checkpoint& source) {
  std::vector<std::string> known;
  for (const Architecture& architecture : kArchitectures) {
    for (const std::string_view type : split(architecture.sources, ' ')) {
      if (!source.config() || type == model_type(source)) return describe_model(source);
      if (architecture.is_upstream) known.emplace_back(type);
    }
  }
  throw Unsupported(source.path().string(),
                    fmt::format("bitfold writes a GGUF only of a model of type {}", join(known)),
                    kWriteFolder);
}

TensorSpec spec_of(const TensorInfo& info) {
  const std::optional<DType> dense = info_of(info.type).dense;
  return {info.name, dense.value_or(DType::U8), dense ? info.shape : Shape{info.rows(), info.row_bytes()}};
}

/// The value of a YAML entry, without quotes or comments. The items of a list are joined by commas.
std::string value_of(std::string_view entry) {
  std::vector<std::string> items;
  for (const std::string_view line : split(entry.substr(entry.find(':') + 1), '\n')) {
    for (std::string_view item : split(line.substr(0, line.find(" #")), ',')) {
      item.remove_prefix(std::min(item.find_first_not_of(" -[\"'>|"), item.size()));
      item = item.substr(0, item.find_last_not_of(" ]\"'") + 1);
      if (!item.empty() && item != "null" && item != "~") items.emplace_back(item);
    }
  }
  return join(items);
}

}  // namespace

ModelWriter::ModelWriter(const Checkpoint& source)
    : source_(source), reader_(open_reader(source)), spec_(describe_for_gguf(source)) {
  const std::string embedding = Embedding::stored_module(spec_, source);
  const CompressedModule* compressed = find_compressed(embedding);
  const size_t vocabulary_size =
      compressed != nullptr ? compressed->out_features() : source.at(embedding + ".weight").rows();
  keys_ = keys_of(*source.config(), vocabulary_size);
  plan_.description = {.method = std::string(kMethod), .notes = keys_->notes};

  if (const GgufContainer* container = container_of(source)) {
    // Its own keys say more than its side files do.
    for (const std::string& key : container->metadata().keys()) {
      const bool is_kept =
          key.starts_with("tokenizer.") ||
          (key.starts_with("general.") && key != "general.alignment" && !key.starts_with("general.quality."));
      if (is_kept && !keys_->metadata.has(key)) keys_->metadata.copy(container->metadata(), key);
    }
  } else {
    add_tokenizer_keys(source, vocabulary_size, keys_->metadata, plan_.description.notes);
  }

  for (NamedModule& names : name_modules(spec_, keys_->architecture->interleaves_heads)) {
    if (names.role == Role::Embedding) names.module = embedding;
    if (names.shape.front() == 0) names.shape.front() = vocabulary_size;
    names.is_matrix() ? add_matrix(names) : add_vector(names, ".weight", names.shape);
    if (names.has_bias) add_vector(names, ".bias", {names.shape.front()});
  }
  require_nothing_left();
}

void ModelWriter::add_matrix(const NamedModule& names) {
  const CompressedModule* compressed = find_compressed(names.module);
  if (names.role == Role::Head) {
    const bool is_stored = compressed != nullptr || source_.find(names.module + ".weight") != nullptr;
    if (!is_stored && !spec_.head.is_promised) {
      plan_.description.notes.emplace_back(
          "The model has no head. A GGUF's readers will use its embedding as one, and know nothing of its "
          "pooling.");
    }
    const bool repeats_embedding = names.module == matrices_.front().module ||
                                   (!reader_ && find_redundant_head(source_, true) != nullptr);
    if (repeats_embedding || (!is_stored && (spec_.head.is_tied || !spec_.head.is_promised))) return;
    if (keys_->architecture->name == "bitnet")
      throw Unsupported(source_.path().string(),
                        "llama.cpp ties every BitNet's head, and this one has its own", kWriteFolder);
  }
  const Shape shape = names.transposed ? Shape{names.shape[1], names.shape[0]} : names.shape;
  if (compressed != nullptr && compressed->dense_shape != shape) {
    throw Error(source_.path().string(),
                fmt::format("module {} has shape {}, not {}", names.module,
                            format_shape(compressed->dense_shape), format_shape(shape)),
                "check that the weights and the config belong to one model");
  }
  const Tensor& weight = compressed != nullptr
                             ? source_.at(compressed->tensors.front().name)
                             : source_.at(names.module + ".weight").expect_dense_float().expect_shape(shape);
  matrices_.push_back(names);
  plan_.sources.push_back(
      {names.module, names.role == Role::Embedding ? ModuleKind::Embedding : ModuleKind::Linear, &weight});
}

void ModelWriter::add_vector(const NamedModule& names, const std::string& suffix, const Shape& shape) {
  vectors_.push_back({{names.stem + suffix, Type::F32, shape},
                      names,
                      &source_.at(names.module + suffix).expect_dense_float().expect_shape(shape)});
}

void ModelWriter::require_nothing_left() const {
  std::set<std::string_view> modules = {HeadSpec::kModule};
  for (const NamedModule& names : matrices_) modules.insert(names.module);
  for (const Vector& vector : vectors_) modules.insert(vector.names.module);
  for (const Tensor& tensor : source_.tensors()) {
    const std::string_view name = tensor.name;
    const auto is_ending = [&](const std::string& ending) { return name.ends_with(ending); };
    const bool is_known = std::ranges::any_of(split(name, '.'), [&](std::string_view part) {
      return modules.contains(name.substr(0, part.data() + part.size() - name.data()));
    });
    if (is_known || tensor.elements() == 0 || std::ranges::any_of(spec_.leftovers, is_ending)) continue;
    throw Unsupported(source_.path().string(),
                      fmt::format("a GGUF has no place for its tensor {}", printable(name)), kWriteFolder);
  }
}

MixContext ModelWriter::mix_context(bool is_calibrated) const {
  const auto& attention = std::get<AttentionSpec>(spec_.layers.front().front().body);
  return {spec_.layers.size(), attention.heads / attention.kv_heads, matrices_.back().role != Role::Head,
          is_calibrated};
}

CodedMatrix ModelWriter::read(size_t matrix, ThreadPool& pool) const {
  const CompressedModule* compressed = find_compressed(matrices_[matrix].module);
  if (compressed != nullptr) return reader_->matrix(*compressed, pool);
  expect_finite(*plan_.sources[matrix].weight);
  return dense_matrix(*plan_.sources[matrix].weight, matrices_[matrix].transposed);
}

void ModelWriter::lay_out(const std::vector<Type>& types, const Mix* mix) {
  std::map<Type, size_t> weights;
  for (size_t i = 0; i < matrices_.size(); ++i) {
    if (matrices_[i].role > Role::Head) weights[types[i]] += matrices_[i].shape[0] * matrices_[i].shape[1];
    tensors_.push_back({matrices_[i].stem + ".weight", types[i], matrices_[i].shape});
    plan_.description.modules.push_back(describe_matrix(matrices_[i], tensors_.back()));
  }
  if (mix == nullptr)
    mix =
        &mix_of(std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first);
  for (const Vector& vector : vectors_) tensors_.push_back(vector.info);
  if (!keys_->rope_factors.empty())
    tensors_.push_back({kRopeFactors, Type::F32, {keys_->rope_factors.size()}});

  plan_.file = {
      .lay_out = [this, mix](
                     const Credits& credits) { return gguf::lay_out(with_credits(credits, *mix), tensors_); },
      .write_rest = std::bind_front(&ModelWriter::write_vectors, this)};
  std::ranges::transform(tensors_, std::back_inserter(plan_.file->tensors), spec_of);
  plan_.loading = {"llama.cpp", "sh", "llama-cli -m {path}"};
  if (keys_->architecture->is_upstream) return;
  plan_.loading = {"bitfold", "sh", "bitfold run {path} -p Hello"};
  plan_.description.notes.push_back(fmt::format(
      "llama.cpp does not have this model's activation. The file has bitnet.cpp's name for it, {}.",
      keys_->architecture->name));
}

Metadata ModelWriter::with_credits(const Credits& credits, const Mix& mix) const {
  constexpr size_t kQuantizationVersion = 2;
  Metadata metadata = keys_->metadata;
  const std::string& id = credits.source.model_id;
  const size_t slash = id.find('/');
  if (!metadata.has("general.name")) metadata.set_string("general.name", id.substr(slash + 1));
  metadata.set_count("general.file_type", mix.file_type);
  metadata.set_count("general.quantization_version", kQuantizationVersion);
  metadata.set_string("general.quantized_by", fmt::format("bitfold {}", version()));
  metadata.set_string("general.description", fmt::format("Made from {} by `{}`. It runs in {}.", id,
                                                         credits.recipe, plan_.loading->tool));
  if (credits.quality && spec_.head.is_promised) {
    metadata.set_count("general.quality.tokens", credits.quality->tokens);
    metadata.set_float("general.quality.kl", credits.quality->kl);
    metadata.set_float("general.quality.top1_agreement", credits.quality->top1_agreement);
  }
  for (auto [key, entry] : credits.inherited) {
    std::ranges::replace(key, '_', '.');
    if (key.starts_with("license") && !value_of(entry).empty())
      metadata.set_string("general." + key, value_of(entry));
  }
  if (!credits.source.is_on_hub() || metadata.has("general.base_model.count")) return metadata;
  metadata.set_count("general.base_model.count", 1);
  metadata.set_string("general.base_model.0.name", id.substr(slash + 1));
  if (slash != id.npos) metadata.set_string("general.base_model.0.organization", id.substr(0, slash));
  metadata.set_string("general.base_model.0.version", credits.source.revision);
  metadata.set_string("general.base_model.0.repo_url", "https://huggingface.co/" + id);
  return metadata;
}

void ModelWriter::write_vectors(const TensorWriter& writer, const Folds::Factors& gains) const {
  for (const auto& [info, names, tensor] : vectors_) {
    expect_finite(*tensor);
    const std::vector<float> values =
        gains.contains(names.module) ? gains.at(names.module) : tensor->floats();
    std::vector<float> stored(values.size());
    for (size_t i = 0; i < values.size(); ++i) stored[names.stored_row(i)] = values[i] + names.weight_offset;
    writer.write_floats(info.name, 0, stored);
  }
  if (!keys_->rope_factors.empty()) writer.write_floats(kRopeFactors, 0, keys_->rope_factors);
}

void ModelWriter::write_floats(size_t matrix, const CodedMatrix& weights,
                               const EncodeContext& context) const {
  const NamedModule& names = matrices_[matrix];
  // Rows move only within a head.
  const size_t run = names.interleaved_head > 0 ? names.interleaved_head : kDecodedRowsPerTask;
  context.runtime.pool.for_each_run(weights.rows, run, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, weights.columns());
    for (size_t row = first; row < first + count; ++row)
      decode_rows(weights, row, rows.view().slice_rows(names.stored_row(row) - first, 1));
    context.writer.write_floats(tensors_[matrix].name, first * rows.columns(), rows.values());
  });
}

void ModelWriter::write_blocks(size_t matrix, size_t first_row, std::span<const BlockRow> rows,
                               const TensorWriter& writer) const {
  const TensorInfo& info = tensors_[matrix];
  const size_t row_bytes = info.row_bytes();
  std::vector<std::byte> stored(rows.size() * row_bytes);
  for (size_t i = 0; i < rows.size(); ++i) codec_of(info.type).pack(rows[i], &stored[i * row_bytes]);
  const size_t run = matrices_[matrix].interleaved_head > 0 ? 1 : rows.size();
  for (size_t i = 0; i < rows.size(); i += run) {
    writer.write_bytes(info.name, matrices_[matrix].stored_row(first_row + i) * row_bytes,
                       {&stored[i * row_bytes], run * row_bytes});
  }
}

}  // namespace bitfold::gguf
