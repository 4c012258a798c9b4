// Work that an earlier run may have done. It is found by the contents of all that it depends on, and never by
// names or dates.
#pragma once

#include "base/communicator.h"
#include "base/json/json_view.h"
#include "quantize/sensitivity.h"

namespace bitfold {

class SavedWork {
 public:
  /// It borrows its arguments, and reads the weights only when it is first used.
  SavedWork(const Checkpoint& source, const Runtime& runtime, Reporter& reporter)
      : source_(source), runtime_(runtime), reporter_(reporter) {}

  /// A digest of `work`, and of the source and the program.
  std::string key_of(Json work);

  /// These two are kept in the user's cache, since they serve any size and any method.
  std::vector<Window> sampled_text(const Weights& weights, size_t tokens, uint64_t seed, Communicator& ranks);
  Sensitivities sensitivities(const Weights& weights, const std::vector<Window>& text,
                              const std::set<std::string>& modules, Communicator& ranks);

 private:
  /// What the leader finds, or else null.
  Json recall(const std::string& key, Communicator& ranks) const;
  void keep(const std::string& key, const Json& work) const;

  const Checkpoint& source_;
  const Runtime& runtime_;
  Reporter& reporter_;
  std::vector<std::string> weight_digests_;
};

}  // namespace bitfold
