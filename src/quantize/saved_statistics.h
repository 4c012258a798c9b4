#pragma once

#include <vector>

#include "quantize/calibrate.h"

namespace bitfold {

/// One calibration, kept for several methods. The Hessians wait on disk, and come back one at a time.
class SavedStatistics {
 public:
  /// Runs `calibrate`, and creates `file`.
  SavedStatistics(const Weights& weights, std::span<const Window> text, Calibration kind,
                  const std::set<std::string>& modules, fs::path file, Reporter& reporter);

  /// Hands over what `calibrate` would, for any of the saved modules and a `kind` that asks for no more.
  void replay(Calibration kind, const std::set<std::string>& modules,
              FunctionRef<void(const std::string& module, const InputStatistics& statistics)> consume) const;

 private:
  /// What several modules may share.
  struct Input {
    std::vector<std::string> modules;
    size_t tokens;
    std::vector<float> mean_squares;
    Peaks peaks;
    uint64_t offset;  ///< of its Hessian's upper triangle, row after row
    bool is_borrowed;
  };

  fs::path file_;
  std::vector<Input> inputs_;
};

}  // namespace bitfold
