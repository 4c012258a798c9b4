#include "jobs/compress/budget.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"

namespace bitfold {

Allotment::Allotment(const Plan& plan, uint64_t size, const std::string& model) {
  uint64_t planned = 0;
  std::map<std::string, size_t> named;
  for (size_t i = 0; i < plan.widths.size(); ++i) {
    const CompressedModule& module = plan.description.modules[i];
    planned += total_bytes(module.tensors);
    const size_t group = plan.alike.contains(i)
                             ? named.emplace(plan.alike.at(i), groups_.size()).first->second
                             : groups_.size();
    if (group == groups_.size()) groups_.emplace_back();
    groups_[group].push_back({module.name, plan.widths[i], static_cast<double>(module.weight_count())});
  }
  for (const Group& group : groups_) {
    const std::vector<Width> widths = joint_widths(group, {});
    if (widths.empty())
      throw Error(model, group.front().module + " would be stored unlike a module that it is fused with",
                  "give --set all of them, or none");
    least_module_bytes_ += std::ranges::min(widths, {}, &Width::bytes).bytes;
  }
  const uint64_t rest = size - planned;
  const auto weights = static_cast<double>(*plan.description.weight_count());
  const auto [bytes, bits] = *plan.budget;
  if (!bits) most_bytes_ = bytes.value_or(size);
  module_bytes_ =
      bits ? static_cast<uint64_t>(*bits * weights / 8) : most_bytes_ - std::min(rest, most_bytes_);
  if (module_bytes_ >= least_module_bytes_) return;

  // Both are rounded up, so that they can be typed back.
  const double least_megabytes = std::ceil(static_cast<double>(least_module_bytes_ + rest) / 1e4 + 0.1) / 100;
  const double least_bits = std::ceil(800 * static_cast<double>(least_module_bytes_) / weights) / 100;
  throw Error(model, fmt::format("{} cannot make it that small", plan.description.method),
              bits ? fmt::format("the least is --bits {:.2f}", least_bits)
                   : fmt::format("the least is --size {:.2f}MB", least_megabytes));
}

std::vector<Width> Allotment::joint_widths(const Group& group, const Sensitivities& measured) {
  std::vector<Width> joint;
  for (const Width& offered : group.front().widths) {
    Width sum{offered.name, 0, 0};
    const bool suits_all = std::ranges::all_of(group, [&](const Member& member) {
      const auto width = std::ranges::find(member.widths, offered.name, &Width::name);
      if (width == member.widths.end()) return false;
      sum.bytes += width->bytes;
      sum.distortion +=
          width->distortion * (measured.contains(member.module) ? measured.at(member.module) : member.guess);
      return true;
    });
    if (suits_all) joint.push_back(sum);
  }
  return joint;
}

std::set<std::string> Allotment::open_modules() const {
  std::set<std::string> modules;
  for (const Group& group : groups_) {
    for (const Member& member : group) {
      if (member.widths.size() > 1) modules.insert(member.module);
    }
  }
  return modules;
}

std::map<std::string, std::string> Allotment::choose(const Sensitivities& measured) const {
  std::vector<std::vector<Width>> choices;
  choices.reserve(groups_.size());
  for (const Group& group : groups_) choices.push_back(joint_widths(group, measured));
  const std::vector<size_t> chosen = allocate_widths(choices, module_bytes_);
  std::map<std::string, std::string> widths;
  for (size_t i = 0; i < groups_.size(); ++i) {
    for (const Member& member : groups_[i]) widths[member.module] = choices[i][chosen[i]].name;
  }
  return widths;
}

bool Allotment::accepts(uint64_t size) {
  if (size <= most_bytes_ || module_bytes_ <= least_module_bytes_) return true;
  module_bytes_ -= std::min(size - most_bytes_, module_bytes_);
  return false;
}

}  // namespace bitfold
