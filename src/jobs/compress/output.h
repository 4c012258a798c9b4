#pragma once

#include <memory>

#include "jobs/compress/compress.h"

namespace bitfold {

/// Where a compression goes: a folder, or the one file that its plan asks for. Making it writes nothing.
class Output {
 public:
  /// It borrows its arguments.
  static std::unique_ptr<Output> make(const CompressRequest& request, const Checkpoint& source,
                                      Encoder& encoder);

  virtual ~Output() = default;

  /// Throws unless it may be written, and its disk has room for it and `bytes` more.
  virtual void require_usable(uint64_t bytes) const = 0;
  virtual void require_same_source() const = 0;

  /// Locks the destination.
  virtual void begin() = 0;
  virtual TensorWriter create_tensors() const = 0;
  /// Writes every tensor that is not a module's. Some norms may have other `gains` than the source's.
  virtual void write_rest(const TensorWriter& writer, const Folds::Factors& gains, ThreadPool& pool,
                          Reporter& reporter) const = 0;
  /// Returns the draft, which can then be opened.
  virtual fs::path complete() = 0;
  virtual void commit(const Description& description, const std::optional<Quality>& quality,
                      Reporter& reporter) = 0;

  /// Of the weight files.
  virtual uint64_t size() const = 0;
  virtual Summary summarize(Description description) const = 0;
};

}  // namespace bitfold
