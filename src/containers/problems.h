#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "containers/tensor.h"

namespace bitfold {

/// Gathers what checks throw, so that one pass finds every problem of a checkpoint and not just the first.
class Problems {
 public:
  enum class State { Unchecked, Sound, Faulty };

  /// False if `rule` threw an Error, or if a check inside it did.
  bool check(FunctionRef<void()> rule);
  /// The same for a check of one module, whose state it records.
  bool check(const std::string& module, FunctionRef<void()> rule);

  State state_of(std::string_view module) const;
  /// In the order found. A problem that several checks meet is there once.
  const std::vector<std::string>& messages() const { return messages_; }

 private:
  size_t failures_ = 0;
  std::vector<std::string> messages_;
  std::set<std::string> known_;
  std::map<std::string, State, std::less<>> modules_;
};

/// One wording for whichever check finds it, so that it is listed once.
[[noreturn]] void fail_extra(const Tensor& tensor);

}  // namespace bitfold
