#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/thread_pool.h"
#include "containers/file_layout.h"
#include "containers/tensor.h"

namespace bitfold {

/// One output file and what goes in it.
struct Shard {
  std::string file_name;
  std::vector<TensorSpec> tensors;
};

constexpr uint64_t kMaxShardBytes = 5'000'000'000;

/// Packs groups of tensors, in order, into as few files as `max_bytes` allows, named as transformers names
/// them. A group is never split, because loaders assemble a module from one shard at a time.
std::vector<Shard> pack_shards(const std::vector<std::vector<TensorSpec>>& groups, const std::string& stem,
                               uint64_t max_bytes = kMaxShardBytes);

uint64_t total_file_bytes(const std::vector<Shard>& shards);

/// Writes files of tensors whose headers are known in advance. The data may then arrive in any order, in
/// pieces, from any thread, so no tensor is ever held whole.
class TensorWriter {
 public:
  /// Creates the files in `folder`, with `<stem>.safetensors.index.json` if there are several.
  TensorWriter(const fs::path& folder, const std::vector<Shard>& shards, const std::string& stem);
  /// One file, of any container.
  TensorWriter(const fs::path& path, std::span<const TensorSpec> tensors, const FileLayout& layout) {
    create(path, tensors, layout);
  }

  void write_bytes(const std::string& tensor, size_t byte_offset, std::span<const std::byte> bytes) const;

  /// `values` are already in the tensor's type.
  template <class T>
  void write(const std::string& tensor, size_t first_element, std::span<T> values) const {
    write_bytes(tensor, first_element * sizeof(T), std::as_bytes(values));
  }

  /// Rounds `values` to the tensor's dense float type.
  void write_floats(const std::string& tensor, size_t first_element, std::span<const float> values) const;

  /// Copies `source` into the tensor of the same name, converting between dense float types if they differ.
  /// Throws for a weight or a bias that is not finite.
  void copy(const Tensor& source) const;

 private:
  struct Slot {
    size_t file;
    uint64_t offset;
    uint64_t size;
    DType dtype;
  };

  void create(const fs::path& path, std::span<const TensorSpec> tensors, const FileLayout& layout);

  std::vector<File> files_;
  std::map<std::string, Slot> slots_;
};

/// `TensorWriter::copy` for many tensors, in parallel and with progress.
void copy_tensors(const std::vector<const Tensor*>& tensors, const TensorWriter& writer, ThreadPool& pool,
                  Reporter& reporter);

/// One safetensors file in one call. It appears under its name only when whole.
void save_safetensors(const fs::path& path, const std::vector<TensorSpec>& tensors,
                      FunctionRef<void(const TensorWriter&)> fill);

}  // namespace bitfold
