#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/runtime.h"
#include "base/matrix.h"
#include "containers/file_layout.h"
#include "containers/modules.h"
#include "containers/safetensors/tensor_writer.h"
#include "formats/credits.h"
#include "formats/description.h"
#include "formats/effort.h"
#include "formats/widths.h"
#include "quantize/allocate.h"
#include "quantize/folding.h"
#include "quantize/statistics.h"

namespace bitfold {

enum class Sharding {
  BySize,
  OneFile,
  LikeSource,  ///< each tensor goes in the file of the same name as its source's
};

/// An output that holds its own side files, and names its tensors in its own way.
struct SingleFile {
  std::vector<TensorSpec> tensors;
  std::function<FileLayout(const Credits&)> lay_out;
  /// Writes every tensor that is not a module's. Some norms may have other `gains` than the source's.
  std::function<void(const TensorWriter&, const Folds::Factors& gains)> write_rest;
};

/// How to load an output without bitfold's program.
struct Loading {
  std::string tool;
  std::string language;
  /// With `{path}` for the output, and `{model}` for its class in transformers.
  std::string example;
};

/// All that can be said of an output before any weight is read.
struct Plan {
  Description description;
  /// Where each of `description.modules` comes from. Its weight is replaced, and so is any tensor of the
  /// source that has the name of one of the module's new tensors.
  std::vector<Module> sources;
  /// Tensors that are otherwise copied, but change type.
  std::map<std::string, DType> casts;
  /// Tensors of the source that take another name. `sources` already have their new ones.
  std::map<std::string, std::string> renames;
  /// A tied head is stored as a copy of the embedding, for a loader that cannot tie it.
  bool stores_tied_head = false;
  Calibration calibration = Calibration::None;
  /// None also where a method calibrates as its own tool does.
  Effort effort = Effort::None;
  /// It helps wherever different columns share a scale.
  Folding folding = Folding::None;
  /// If set, the job plans again with its own choice among `widths`, which has a list for each module.
  std::optional<Budget> budget;
  std::vector<std::vector<Width>> widths;
  /// Modules of one name here take the same width, and so are offered the same list.
  std::map<size_t, std::string> alike;
  /// Modules that are encoded with no statistics all the same.
  std::set<std::string> uncalibrated;
  /// If set, the output is no folder, and what concerns folders here has no effect.
  std::optional<SingleFile> file;
  /// If not set, only bitfold's own loader is known to load it.
  std::optional<Loading> loading;
  Sharding sharding = Sharding::BySize;
  /// What the weight files are called, where the format prescribes it: "model".
  std::string weights_stem;
  /// For slow methods: modules may be encoded by an earlier run or by another process, as any method's are
  /// from `Effort::Normal` up. `finish` must then not depend on calls to `encode`.
  bool resumable = false;

  std::string output_name(const std::string& tensor) const {
    const auto entry = renames.find(tensor);
    return entry == renames.end() ? tensor : entry->second;
  }

  /// What `Encoder::encode` writes.
  std::vector<TensorSpec> written_tensors(size_t module) const {
    return file ? std::vector{file->tensors[module]} : description.modules[module].tensors;
  }

  bool calibrates(const Module& module) const {
    return calibration != Calibration::None && !uncalibrated.contains(module.name);
  }

  /// Adds a module, and takes its name and dense shape from `source`.
  void add(const Module& source, std::string scheme, std::vector<TensorSpec> tensors) {
    description.modules.push_back({source.name, std::move(scheme), source.weight->shape,
                                   source.kind == ModuleKind::Conv1D, std::move(tensors)});
    sources.push_back(source);
  }
};

struct EncodeContext {
  const TensorWriter& writer;
  Runtime& runtime;
  /// Null without calibration.
  const InputStatistics* statistics;
  /// From `Effort::Normal` up: the weights to encode in the module's place, and room for what they come to.
  /// Both have a row for each output.
  const Tensor* target = nullptr;
  Floats rounded{};

  Module aimed(const Module& planned) const {
    return target == nullptr
               ? planned
               : Module{planned.name, planned.kind == ModuleKind::Conv1D ? ModuleKind::Linear : planned.kind,
                        target};
  }
};

struct ModuleOutcome {
  /// tr(ΔW H ΔWᵀ) / tr(W H Wᵀ), if the method measures it.
  std::optional<double> relative_loss;
  /// Whole sentences that do not name the module, so that equal ones can be gathered.
  std::vector<std::string> notes;
};

/// Compresses one checkpoint, a module at a time. The job around it copies everything else.
class Encoder {
 public:
  virtual ~Encoder() = default;

  virtual const Plan& plan() const = 0;

  /// Writes every tensor of `plan().description.modules[module]`. Modules come in any order. Unless the
  /// method needs a whole matrix at once, memory stays bounded however large the matrix is.
  virtual ModuleOutcome encode(size_t module, const EncodeContext& context) = 0;

  /// Adds the format's own files to `folder`, which by now holds the weights and the source's side files.
  virtual void finish(const fs::path& /*folder*/) {}
  /// Comes last, once the model has been scored and has its card: for a file that lists all the others.
  virtual void seal(const fs::path& /*folder*/) {}
};

/// How many rows an encoder should take at once, to work within the cache and write in large pieces.
inline size_t rows_per_chunk(const Module& module) {
  return std::max<size_t>(1, (size_t{1} << 18) / module.in_features());
}

}  // namespace bitfold
