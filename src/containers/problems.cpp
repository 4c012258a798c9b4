#include "containers/problems.h"

#include "bitfold/error.h"

namespace bitfold {

bool Problems::check(FunctionRef<void()> rule) {
  const size_t before = failures_;
  try {
    rule();
  } catch (const Error& error) {
    ++failures_;
    if (known_.insert(error.what()).second) messages_.emplace_back(error.what());
  }
  return failures_ == before;
}

bool Problems::check(const std::string& module, FunctionRef<void()> rule) {
  const bool passed = check(rule);
  State& state = modules_[module];
  state = passed && state != State::Faulty ? State::Sound : State::Faulty;
  return passed;
}

Problems::State Problems::state_of(std::string_view module) const {
  const auto found = modules_.find(module);
  return found == modules_.end() ? State::Unchecked : found->second;
}

void fail_extra(const Tensor& tensor) {
  tensor.fail("is extra: neither the config nor a manifest accounts for it",
              "check that the weights, the config and any manifest belong to one model");
}

}  // namespace bitfold
