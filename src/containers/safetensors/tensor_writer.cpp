#include "containers/safetensors/tensor_writer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <fmt/core.h>

#include "base/buffer.h"
#include "base/json/json.h"
#include "base/os/staging.h"
#include "bitfold/error.h"
#include "containers/finite.h"
#include "containers/safetensors/safetensors.h"

namespace bitfold {
namespace {

/// Rounding would make an infinity of a value that is too large.
void require_in_range(std::span<const float> values, DType dtype, const std::string& tensor) {
  if (dtype == DType::F32) return;
  const float limit = dtype == DType::F16 ? 65520.0F : 0x1.FFp127F;  // half a step past the largest
  const auto overflows = [limit](float value) {
    return std::abs(value) >= limit && std::abs(value) < INFINITY;
  };
  const float* const end = values.data() + values.size();
  uint32_t any = 0;
#pragma omp simd reduction(| : any)
  for (const float* value = values.data(); value < end; ++value) any |= overflows(*value) ? 1 : 0;
  if (any == 0) return;
  throw Error(tensor,
              fmt::format("it has the value {:g}, which {} cannot hold",
                          *std::ranges::find_if(values, overflows), torch_dtype_name(dtype)),
              dtype == DType::F16 ? "use --dtype bf16 or f32" : "use --dtype f32");
}

void write_index(const fs::path& path, const std::vector<Shard>& shards) {
  std::map<std::string, std::string> weight_map;
  uint64_t total_size = 0;
  for (const Shard& shard : shards) {
    for (const TensorSpec& tensor : shard.tensors) {
      weight_map[tensor.name] = shard.file_name;
      total_size += tensor.byte_size();
    }
  }
  write_json(path, {{"metadata", {{"total_size", total_size}}}, {"weight_map", weight_map}});
}

}  // namespace

std::vector<Shard> pack_shards(const std::vector<std::vector<TensorSpec>>& groups, const std::string& stem,
                               uint64_t max_bytes) {
  std::vector<Shard> shards(1);
  uint64_t filled = 0;
  for (const std::vector<TensorSpec>& group : groups) {
    uint64_t bytes = 0;
    for (const TensorSpec& tensor : group) bytes += tensor.byte_size();
    if (filled > 0 && filled + bytes > max_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    std::ranges::copy(group, std::back_inserter(shards.back().tensors));
    filled += bytes;
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string numbering =
        shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", i + 1, shards.size());
    shards[i].file_name = stem + numbering + ".safetensors";
  }
  return shards;
}

uint64_t total_file_bytes(const std::vector<Shard>& shards) {
  uint64_t bytes = 0;
  for (const Shard& shard : shards) bytes += lay_out_safetensors(shard.tensors).file_size;
  return bytes;
}

TensorWriter::TensorWriter(const fs::path& folder, const std::vector<Shard>& shards,
                           const std::string& stem) {
  for (const Shard& shard : shards)
    create(folder / shard.file_name, shard.tensors, lay_out_safetensors(shard.tensors));
  if (shards.size() > 1) write_index(folder / (stem + ".safetensors.index.json"), shards);
}

void TensorWriter::create(const fs::path& path, std::span<const TensorSpec> tensors,
                          const FileLayout& layout) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorSpec& tensor = tensors[i];
    if (slots_.emplace(tensor.name, Slot{files_.size(), layout.offsets[i], tensor.byte_size(), tensor.dtype})
            .second)
      continue;
    throw Error(tensor.name, "the output would hold two tensors of this name",
                "exclude the module that it belongs to");
  }
  const File& file = files_.emplace_back(path, File::Mode::Write);
  file.allocate(layout.file_size);
  file.write_at(0, std::as_bytes(std::span(layout.header)));
}

void TensorWriter::write_bytes(const std::string& tensor, size_t byte_offset,
                               std::span<const std::byte> bytes) const {
  const Slot& slot = slots_.at(tensor);
  if (byte_offset + bytes.size() > slot.size) {
    throw std::logic_error("a write runs past the end of " + tensor);
  }
  files_[slot.file].write_at(slot.offset + byte_offset, bytes);
}

void TensorWriter::write_floats(const std::string& tensor, size_t first_element,
                                std::span<const float> values) const {
  thread_local Buffer<std::byte> buffer;
  const DType dtype = slots_.at(tensor).dtype;
  require_in_range(values, dtype, tensor);
  const std::span<std::byte> stored = buffer.scratch(values.size() * dtype_size(dtype));
  narrow(dtype, values, stored.data());
  write_bytes(tensor, first_element * dtype_size(dtype), stored);
}

void TensorWriter::copy(const Tensor& source) const {
  constexpr size_t kChunkElements = size_t{1} << 20;
  const bool converts = slots_.at(source.name).dtype != source.dtype || source.derivation;
  // Other tensors may be masks, in which infinity is at home.
  const bool is_learned = source.name.ends_with(".weight") || source.name.ends_with(".bias");
  std::vector<float> values;
  for (size_t first = 0; first < source.elements(); first += kChunkElements) {
    const size_t count = std::min(kChunkElements, source.elements() - first);
    if (is_learned) expect_finite(source, first, count);
    if (converts) {
      values.resize(count);
      source.read(first, values);
      write_floats(source.name, first, values);
    } else {
      write_bytes(source.name, source.offset_of(first), source.bytes(first, count));
    }
    if (!source.derivation) source.release(source.bytes(first, count));
  }
  if (source.derivation) source.release();
}

void copy_tensors(const std::vector<const Tensor*>& tensors, const TensorWriter& writer, ThreadPool& pool,
                  Reporter& reporter) {
  uint64_t bytes = 0;
  for (const Tensor* tensor : tensors) bytes += tensor->byte_size();
  Progress progress(reporter, "copying dense tensors", bytes);
  pool.for_each(tensors.size(), [&](size_t i) {
    writer.copy(*tensors[i]);
    progress.advance(tensors[i]->byte_size());
  });
}

void save_safetensors(const fs::path& path, const std::vector<TensorSpec>& tensors,
                      FunctionRef<void(const TensorWriter&)> fill) {
  Staging staging(path);
  fill(TensorWriter(staging.path().parent_path(), {{staging.path().filename().string(), tensors}}, {}));
  staging.commit();
}

}  // namespace bitfold
