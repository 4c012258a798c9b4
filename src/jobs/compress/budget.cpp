#include "jobs/compress/budget.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"

namespace bitfold {

Allotment::Allotment(const Plan& plan, uint64_t size, std::string model)
    : model_(std::move(model)),
      method_(plan.description.method),
      budget_(*plan.budget),
      weights_(static_cast<double>(*plan.description.weight_count())) {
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
      throw Error(model_, group.front().module + " would be stored unlike a module that it is fused with",
                  "give --set all of them, or none");
    least_module_bytes_ += std::ranges::min(widths, {}, &Width::bytes).bytes;
  }
  if (budget_.bits) {
    module_bytes_ = static_cast<uint64_t>(*budget_.bits * weights_ / 8);
    return;
  }
  budget_.bytes = budget_.bytes.value_or(size);
  module_bytes_ = *budget_.bytes - std::min(size - planned, *budget_.bytes);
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
  if (budget_.bits ? module_bytes_ >= least_module_bytes_ : size <= *budget_.bytes) return true;
  if (module_bytes_ <= least_module_bytes_) refuse(size);
  module_bytes_ -= std::min(size - *budget_.bytes, module_bytes_);
  return false;
}

// Both are rounded up, so that they can be typed back.
void Allotment::refuse(uint64_t least_size) const {
  const double megabytes = std::ceil(static_cast<double>(least_size) / 1e4 + 0.01) / 100;
  const double bits = std::ceil(800 * static_cast<double>(least_module_bytes_) / weights_) / 100;
  throw Error(model_, method_ + " cannot make it that small",
              budget_.bits ? fmt::format("the least is --bits {:.2f}", bits)
                           : fmt::format("the least is --size {:.2f}MB", megabytes));
}

}  // namespace bitfold
