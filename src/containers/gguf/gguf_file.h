// One GGUF file: docs/formats/gguf.md has the limits.
#pragma once

#include "containers/file_layout.h"
#include "containers/gguf/metadata.h"
#include "containers/gguf/tensor_types.h"
#include "containers/tensor.h"

namespace bitfold::gguf {

/// By its name, or else by its first bytes, as for one of Ollama's blobs.
bool is_gguf(const fs::path& path);
bool has_gguf_name(const fs::path& path);
bool starts_as_gguf(const fs::path& file);

struct TensorInfo {
  std::string name;
  Type type;
  /// With the columns last, which is the reverse of the file's order.
  Shape shape;

  size_t columns() const { return shape.back(); }
  size_t rows() const { return TensorSpec{.shape = shape}.elements() / columns(); }
  size_t row_bytes() const { return info_of(type).row_bytes(columns()); }
};

struct StoredTensor : TensorInfo {
  std::shared_ptr<const MappedFile> file;
  const std::byte* data;
};

class GgufFile {
 public:
  /// Reads the keys. The tensors are checked on demand, so a file of unknown types still has a tokenizer.
  explicit GgufFile(const fs::path& path);

  const Metadata& metadata() const { return metadata_; }
  std::vector<StoredTensor> read_tensors() const;

 private:
  std::shared_ptr<const MappedFile> file_;
  Metadata metadata_;
  uint64_t tensor_count_;
  std::string_view tensor_list_;
};

FileLayout lay_out(const Metadata& metadata, std::span<const TensorInfo> tensors);

}  // namespace bitfold::gguf
