#pragma once

#include "containers/gguf/model_keys.h"
#include "formats/encoder.h"
#include "formats/gguf/mixes.h"
#include "formats/reader.h"
#include "quantize/block_grid.h"

namespace bitfold::gguf {

/// All of writing a GGUF but the choice of each matrix's type and codes.
class ModelWriter : public Encoder {
 public:
  const Plan& plan() const final { return plan_; }

 protected:
  /// Throws Unsupported unless llama.cpp would run the whole of the source rightly.
  explicit ModelWriter(const Checkpoint& source);

  const Checkpoint& source() const { return source_; }
  /// Null for a dense source.
  const Reader* reader() const { return reader_.get(); }
  /// Those that are stored, in the model's order. These are the plan's modules.
  const std::vector<NamedModule>& matrices() const { return matrices_; }
  const ModelSpec& spec() const { return spec_; }
  MixContext mix_context(bool is_calibrated) const;
  CodedMatrix read(size_t matrix, ThreadPool& pool) const;

  /// Comes once, with a type for each matrix. With no `mix`, the file goes by the type of most weights.
  void lay_out(const std::vector<Type>& types, const Mix* mix);
  Plan& mutable_plan() { return plan_; }
  Type type(size_t matrix) const { return types_[matrix]; }
  /// Whether the source has the matrix as blocks of MXFP4, and no format of its own.
  bool is_float4(size_t matrix) const;

  /// For a dense type, and for the others. Only blocks have their columns in the file's order already.
  void write_floats(size_t matrix, const CodedMatrix& weights, const EncodeContext& context) const;
  void write_blocks(size_t matrix, size_t first_row, std::span<const BlockRow> rows,
                    const TensorWriter& writer) const;
  /// For weights that are in blocks of the matrix's type.
  void copy_blocks(size_t matrix, const CodedMatrix& weights, const EncodeContext& context) const;

 private:
  const CompressedModule* find_compressed(const std::string& module) const {
    return reader_ ? reader_->find(module) : nullptr;
  }
  /// Another format may have compressed a router, which a GGUF holds as floats.
  const CompressedModule* compressed_array(const NamedArray& array) const;
  void add_matrix(const NamedModule& names);
  void add_piece(const TensorSpec& piece, const Place& place, Type type, size_t offset);
  FileLayout lay_out_pieces(const Metadata& metadata) const;
  void require_nothing_left();
  Metadata with_credits(const Credits& credits, const Mix& mix) const;
  void write_arrays(const TensorWriter& writer, const Folds::Factors& gains) const;

  const Checkpoint& source_;
  std::unique_ptr<Reader> reader_;
  ModelSpec spec_;
  std::optional<ModelKeys> keys_;
  std::vector<NamedModule> matrices_;
  std::vector<Type> types_;
  std::vector<NamedArray> arrays_;
  /// The file's.
  std::vector<TensorInfo> tensors_;
  std::map<std::string, size_t> tensor_indices_;
  /// Where each of the plan's tensors lies within those.
  struct Piece {
    size_t tensor;
    size_t offset;
  };
  std::vector<Piece> pieces_;
  Plan plan_;
};

}  // namespace bitfold::gguf
