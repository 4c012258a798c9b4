#pragma once

#include "containers/container.h"
#include "containers/gguf/gguf_file.h"
#include "containers/gguf/tensor_names.h"

namespace bitfold::gguf {

/// A file, or any one of a split set. Vectors appear as transformers would store them. A matrix appears as
/// its bytes, for formats/gguf to decode.
class GgufContainer final : public Container {
 public:
  struct StoredMatrix {
    NamedModule names;
    /// Of its own rows alone.
    TensorInfo info;
  };

  explicit GgufContainer(const fs::path& path);

  fs::path folder() const override { return path_; }
  std::vector<fs::path> weight_files() const override { return files_; }
  std::vector<Tensor> read_tensors(Check check) const override;
  std::vector<std::string> inner_files() const override;
  std::optional<JsonView> side_json(std::string_view name) const override;

  const Metadata& metadata() const { return first_->metadata(); }
  /// In the model's order.
  std::vector<StoredMatrix> matrices() const;

 private:
  struct Contents {
    std::vector<StoredTensor> tensors;
    JsonView config;
    Names names;
  };

  /// Read on first use, so that a tokenizer can be had from a model that does not run.
  const Contents& contents() const;

  fs::path path_;
  std::vector<fs::path> files_;
  std::optional<GgufFile> first_;
  mutable std::optional<Contents> contents_;
};

}  // namespace bitfold::gguf
