#pragma once

#include "formats/encoder.h"
#include "quantize/sensitivity.h"

namespace bitfold {

/// Chooses each module's width within a plan's budget.
class Allotment {
 public:
  /// `size` is that of the plan's own files.
  Allotment(const Plan& plan, uint64_t size, std::string model);

  /// The modules that have a choice.
  std::set<std::string> open_modules() const;
  /// For `Recipe::widths`. A module that was not measured counts by its size.
  std::map<std::string, std::string> choose(const Sensitivities& measured) const;
  /// Whether files of this size will do. If not, the next choice leaves that much more room. Throws if the
  /// smallest widths do not fit, and names the least budget that does.
  bool accepts(uint64_t size);

 private:
  struct Member {
    std::string module;
    std::vector<Width> widths;
    double guess;
  };
  /// Modules that take the same width.
  using Group = std::vector<Member>;

  /// Their distortions are the members' losses.
  static std::vector<Width> joint_widths(const Group& group, const Sensitivities& measured);

  [[noreturn]] void refuse(uint64_t least_size) const;

  std::string model_;
  std::string method_;
  Budget budget_;
  double weights_;
  std::vector<Group> groups_;
  uint64_t module_bytes_;
  uint64_t least_module_bytes_ = 0;
};

}  // namespace bitfold
