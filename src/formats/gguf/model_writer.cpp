#include "formats/gguf/model_writer.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "bitfold/version.h"
#include "containers/finite.h"
#include "formats/gguf/block_codec.h"
#include "formats/gguf/reader.h"
#include "formats/gguf/tokenizer_keys.h"
#include "formats/module_names.h"
#include "formats/registry.h"
#include "model/describe.h"
#include "model/embedding.h"
#include "weights/decode.h"

namespace bitfold::gguf {
namespace {

ModelSpec describe_for_gguf(const Checkpoint& source) {
  std::vector<std::string> known;
  for (const Architecture& architecture : kArchitectures) {
    for (const std::string_view type : split(architecture.sources, ' ')) {
      if (!source.config() || type == source.text_type()) return describe_model(source);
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
          key.starts_with("tokenizer.") || key.ends_with(".pooling_type") ||
          (key.starts_with("general.") && key != "general.alignment" && !key.starts_with("general.quality."));
      if (is_kept && !keys_->metadata.has(key)) keys_->metadata.copy(container->metadata(), key);
    }
  } else {
    add_tokenizer_keys(source, vocabulary_size, keys_->metadata, plan_.description.notes);
  }

  Names names =
      name_tensors(spec_, *keys_->architecture, [](const std::string& /*tensor*/) { return false; });
  for (NamedModule& matrix : names.matrices) {
    if (matrix.role == Role::Embedding) matrix.module = embedding;
    if (matrix.shape.front() == 0) matrix.place.shape.front() = matrix.shape.front() = vocabulary_size;
    add_matrix(matrix);
  }
  arrays_ = std::move(names.arrays);
  for (const NamedArray& array : arrays_) {
    if (compressed_array(array) == nullptr)
      source.at(array.spec.tensor).expect_dense_float().expect_shape(array.spec.shape);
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
    if (!is_stored && keys_->architecture->name == "gpt-oss")
      throw Unsupported(source_.path().string(), "llama.cpp needs a head of its own for this architecture",
                        kWriteFolder);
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
  plan_.sources.push_back({names.module,
                           names.role == Role::Embedding || names.role == Role::LayerEmbedding
                               ? ModuleKind::Embedding
                               : ModuleKind::Linear,
                           &weight});
}

const CompressedModule* ModelWriter::compressed_array(const NamedArray& array) const {
  const CompressedModule* module = find_compressed(module_of_weight(array.spec.tensor).value_or(""));
  return module != nullptr && module->dense_shape == array.spec.shape ? module : nullptr;
}

void ModelWriter::require_nothing_left() {
  std::set<std::string_view> modules = {spec_.head.module};
  for (const NamedModule& names : matrices_) modules.insert(names.module);
  for (const NamedArray& array : arrays_) {
    const CompressedModule* compressed = compressed_array(array);
    modules.insert(compressed != nullptr ? compressed->name : array.spec.tensor);
  }
  std::set<std::string> left_out;
  for (const Tensor& tensor : source_.tensors()) {
    const std::string_view name = tensor.name;
    const bool is_known = std::ranges::any_of(split(name, '.'), [&](std::string_view part) {
      return modules.contains(name.substr(0, part.data() + part.size() - name.data()));
    });
    if (is_known || tensor.elements() == 0) continue;
    if (!spec_.ignores(name))
      throw Unsupported(source_.path().string(),
                        fmt::format("a GGUF has no place for its tensor {}", printable(name)), kWriteFolder);
    if (std::ranges::none_of(spec_.leftovers,
                             [&](const std::string& ending) { return name.ends_with(ending); }))
      left_out.insert(part_of_model(name));
  }
  if (left_out.contains("classifier") || left_out.contains("qa_outputs"))
    throw Unsupported(source_.path().string(),
                      "its answers come from a task's head, which the GGUF would lack", kWriteFolder);
  if (left_out.empty()) return;
  plan_.description.notes.push_back("The file has only what bitfold runs. It leaves out " +
                                    abridged_list({left_out.begin(), left_out.end()}) + ".");
}

MixContext ModelWriter::mix_context(bool is_calibrated) const {
  MixContext context{spec_.layers.size(), 1, matrices_.back().role != Role::Head && spec_.is_causal(),
                     is_calibrated};
  if (const auto* attention = spec_.layers.back().front().body<AttentionSpec>())
    context.queries_per_key = attention->heads / attention->kv_heads;
  return context;
}

bool ModelWriter::is_float4(size_t matrix) const {
  const Tensor& weight = *plan_.sources[matrix].weight;
  return weight.derivation && weight.derivation->float4;
}

CodedMatrix ModelWriter::read(size_t matrix, ThreadPool& pool) const {
  const CompressedModule* compressed = find_compressed(matrices_[matrix].module);
  if (compressed != nullptr) return reader_->matrix(*compressed, pool);
  if (!is_float4(matrix)) expect_finite(*plan_.sources[matrix].weight);
  return dense_matrix(*plan_.sources[matrix].weight, matrices_[matrix].transposed);
}

void ModelWriter::lay_out(const std::vector<Type>& types, const Mix* mix) {
  types_ = types;
  std::map<Type, size_t> weights;
  for (size_t i = 0; i < matrices_.size(); ++i) {
    if (matrices_[i].role > Role::LayerEmbedding)
      weights[types[i]] += matrices_[i].shape[0] * matrices_[i].shape[1];
  }
  if (mix == nullptr)
    mix =
        &mix_of(std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first);
  plan_.file = {
      .lay_out = [this, mix](const Credits& credits) { return lay_out_pieces(with_credits(credits, *mix)); },
      .write_rest = std::bind_front(&ModelWriter::write_arrays, this)};

  for (size_t i = 0; i < matrices_.size(); ++i) {
    const NamedModule& names = matrices_[i];
    const TensorInfo own{names.module + ".weight", types[i], names.shape};
    plan_.description.modules.push_back(describe_matrix(names, own));
    add_piece(spec_of(own), names.place, own.type, names.place.first_row * own.row_bytes());
  }
  for (const NamedArray& array : arrays_) {
    add_piece({array.spec.tensor, DType::F32, {array.stored_elements()}}, array.place, Type::F32,
              array.place.first_row * array.row_elements() * sizeof(float));
  }
  for (const auto& [name, factors] : keys_->rope_factors)
    add_piece({name, DType::F32, {factors.size()}}, {name, {factors.size()}}, Type::F32, 0);

  plan_.loading = {"llama.cpp", "sh",
                   spec_.is_causal() ? "llama-cli -m {path}" : "llama-server --embeddings -m {path}"};
  if (keys_->architecture->is_upstream) return;
  plan_.loading = {"bitfold", "sh", "bitfold run {path} -p Hello"};
  plan_.description.notes.push_back(fmt::format(
      "llama.cpp does not have this model's activation. The file has bitnet.cpp's name for it, {}.",
      keys_->architecture->name));
}

void ModelWriter::add_piece(const TensorSpec& piece, const Place& place, Type type, size_t offset) {
  const auto [entry, is_new] = tensor_indices_.emplace(place.tensor, tensors_.size());
  if (is_new) tensors_.push_back({place.tensor, type, place.shape});
  if (tensors_[entry->second].type != type) {
    throw Error(source_.path().string(),
                fmt::format("its experts differ in type, and a GGUF holds all of {} in one", place.tensor),
                "run `bitfold compress DENSE OUT.gguf` on the model that it was made from");
  }
  plan_.file->tensors.push_back(piece);
  pieces_.push_back({entry->second, offset});
}

FileLayout ModelWriter::lay_out_pieces(const Metadata& metadata) const {
  FileLayout layout = gguf::lay_out(metadata, tensors_);
  const std::vector<uint64_t> starts = std::exchange(layout.offsets, {});
  for (const auto& [tensor, offset] : pieces_) layout.offsets.push_back(starts[tensor] + offset);
  return layout;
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

void ModelWriter::write_arrays(const TensorWriter& writer, const Folds::Factors& gains) const {
  ThreadPool pool(1);
  for (const NamedArray& array : arrays_) {
    const auto write = [&](std::span<const float> values) {
      writer.write_floats(array.spec.tensor, 0, array.to_stored(values));
    };
    if (const CompressedModule* compressed = compressed_array(array)) {
      write(decode_all(reader_->matrix(*compressed, pool), pool).values());
      continue;
    }
    const Tensor& tensor = source_.at(array.spec.tensor);
    expect_finite(tensor);
    const auto folded = gains.find(module_of_weight(tensor.name).value_or(""));
    write(folded != gains.end() ? folded->second : tensor.floats());
  }
  for (const auto& [name, factors] : keys_->rope_factors) writer.write_floats(name, 0, factors);
}

void ModelWriter::write_floats(size_t matrix, const CodedMatrix& weights,
                               const EncodeContext& context) const {
  const NamedModule& names = matrices_[matrix];
  const std::string& piece = plan_.file->tensors[matrix].name;
  const size_t run = names.place.rows.empty() ? kDecodedRowsPerTask : 1;
  context.runtime.pool.for_each_run(weights.rows, run, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, weights.columns());
    decode_rows(weights, first, rows);
    for (size_t row = 0; row < count; ++row) to_stored_order(names.columns, rows.row(row));
    context.writer.write_floats(piece, names.place.stored_row(first) * rows.columns(), rows.values());
  });
}

void ModelWriter::write_blocks(size_t matrix, size_t first_row, std::span<const BlockRow> rows,
                               const TensorWriter& writer) const {
  const TensorSpec& piece = plan_.file->tensors[matrix];
  const Place& place = matrices_[matrix].place;
  const size_t row_bytes = piece.columns();
  std::vector<std::byte> stored(rows.size() * row_bytes);
  for (size_t i = 0; i < rows.size(); ++i) codec_of(types_[matrix]).pack(rows[i], &stored[i * row_bytes]);
  const size_t run = place.rows.empty() ? rows.size() : 1;
  for (size_t i = 0; i < rows.size(); i += run)
    writer.write_bytes(piece.name, place.stored_row(first_row + i) * row_bytes,
                       {&stored[i * row_bytes], run * row_bytes});
}

void ModelWriter::copy_blocks(size_t matrix, const CodedMatrix& weights, const EncodeContext& context) const {
  const BlockTerm& term = *weights.only_term<BlockTerm>();
  context.runtime.pool.for_each_run(weights.rows, kDecodedRowsPerTask, [&](size_t first, size_t count) {
    std::vector<BlockRow> rows(count, BlockRow(term.layout, weights.columns()));
    for (size_t i = 0; i < count; ++i) term.read_row(first + i, rows[i]);
    write_blocks(matrix, first, rows, context.writer);
  });
}

}  // namespace bitfold::gguf
