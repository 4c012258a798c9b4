#include "containers/checkpoint.h"

#include <algorithm>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "architectures/families.h"
#include "base/files/weight_files.h"
#include "base/json/json.h"
#include "bitfold/error.h"
#include "containers/narrow_floats.h"
#include "containers/problems.h"
#include "containers/stacked_experts.h"

namespace bitfold {

Checkpoint::Checkpoint(const fs::path& path, Problems* problems)
    : problems_(problems),
      path_(path),
      container_(open_container(path)),
      folder_(container_->folder()),
      weight_files_(container_->weight_files()),
      tensors_(container_->read_tensors([this](FunctionRef<void()> step) { return check(step); })) {
  for (const Tensor& tensor : tensors_) stored_names_.insert(tensor.name);
  config_ = side_json("config.json");
  decode_narrow_floats();
  check([&] { unstack_experts(tensors_, text_type()); });
  for (const Tensor& tensor : tensors_) {
    const Tensor* first = by_name_.emplace(tensor.name, &tensor).first->second;
    if (first == &tensor) continue;
    check([&] {
      tensor.fail("is also in " + first->file->path().filename().string(), "name the one file that you mean");
    });
  }
}

void Checkpoint::decode_narrow_floats() {
  constexpr const char* kKey = "quantization_config";
  const std::optional<JsonView> declared =
      config_ && config_->is_object() ? config_->find(kKey) : std::nullopt;
  const std::string method = declared && declared->is_object() ? declared->string_or("quant_method", "") : "";
  if (method == "fp8") {
    Shape block;
    if (const std::optional<JsonView> sizes = declared->find("weight_block_size")) {
      for (const JsonView& size : sizes->items()) block.push_back(size.count());
      if (block.size() != 2 || std::ranges::min(block) == 0 || std::ranges::max(block) > kMaxWidth)
        sizes->fail("should be a height and a width", "correct the config");
    }
    check([&] { decode_float8(tensors_, block); });
  } else if (method != "mxfp4" ||
             text_type() != "gpt_oss") {  // whose stacks are decoded as they are taken apart
    return;
  }
  narrow_type_ = method;
  Json dense = config_->value();
  dense.erase(kKey);
  config_ = JsonView::parse(dump_json(dense), config_->origin());
}

std::string Checkpoint::text_type() const {
  const std::optional<JsonView> type =
      config_ && config_->is_object() ? config_->find("model_type") : std::nullopt;
  return type && type->is_string() ? text_type_of(*config_) : "";
}

uint64_t Checkpoint::weight_file_bytes() const {
  uint64_t bytes = 0;
  for (const fs::path& file : weight_files_) bytes += fs::file_size(file);
  return bytes;
}

std::string Checkpoint::weights_stem() const {
  const bool diffusers =
      !weight_files_.empty() && weight_files_.front().filename().string().starts_with(kWeightStems[1]);
  return std::string(kWeightStems[diffusers ? 1 : 0]);
}

const Tensor* Checkpoint::find(std::string_view name) const {
  const auto entry = by_name_.find(name);
  return entry == by_name_.end() ? nullptr : entry->second;
}

const Tensor& Checkpoint::at(std::string_view name) const {
  if (const Tensor* tensor = find(name)) return *tensor;
  throw Error(path_.string(), fmt::format("tensor {} is missing", name),
              "check that the model is complete, with its own config and any manifest");
}

std::optional<JsonView> Checkpoint::side_json(std::string_view file_name) const {
  return container_->side_json(file_name);
}

bool Checkpoint::check(FunctionRef<void()> rule) const {
  if (is_being_verified()) return problems_->check(rule);
  rule();
  return true;
}

bool Checkpoint::check(const std::string& module, FunctionRef<void()> rule) const {
  return is_being_verified() ? problems_->check(module, rule) : check(rule);
}

}  // namespace bitfold
