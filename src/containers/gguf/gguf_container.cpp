#include "containers/gguf/gguf_container.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "base/files/gguf_names.h"
#include "base/files/model_file.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/gguf/hyperparameters.h"
#include "containers/gguf/vocabulary.h"

namespace bitfold::gguf {
namespace {

constexpr std::string_view kFetchAgain = "download or convert the model again";

[[noreturn]] void fail(const StoredTensor& tensor, std::string_view cause) {
  throw Error(tensor.file->path().string(), fmt::format("tensor {} {}", printable(tensor.name), cause),
              kFetchAgain);
}

Tensor as_dense(const StoredTensor& stored, const std::string& name) {
  const std::optional<DType> dtype = info_of(stored.type).dense;
  if (!dtype) fail(stored, fmt::format("is {}, and should be floats", info_of(stored.type).name));
  return {{name, *dtype, stored.shape}, stored.file, stored.data};
}

/// Undoes what was done to a vector.
Tensor as_vector(const StoredTensor& stored, const std::string& name, const NamedModule& names,
                 float offset) {
  Tensor tensor = as_dense(stored, name);
  if (offset == 0 && names.interleaved_head == 0) return tensor;
  const std::vector<float> values = tensor.floats();
  const auto copy = std::make_shared<std::vector<float>>(values.size());
  for (size_t i = 0; i < values.size(); ++i) (*copy)[i] = values[names.stored_row(i)] - offset;
  return {{name, DType::F32, stored.shape}, stored.file, std::as_bytes(std::span(*copy)).data(), copy};
}

Tensor as_tensor(const StoredTensor& stored, const NamedModule& names, bool is_bias) {
  Shape shape = is_bias ? Shape{names.shape.front()} : names.shape;
  if (shape.front() == 0) shape.front() = stored.shape.front();
  if (stored.shape != shape)
    fail(stored, fmt::format("has shape {}, but the keys make it {}", format_shape(stored.shape),
                             format_shape(shape)));
  if (is_bias) return as_vector(stored, names.module + ".bias", names, 0);
  const std::string name = names.module + ".weight";
  if (!names.is_matrix()) return as_vector(stored, name, names, names.weight_offset);
  return {{name, DType::U8, {stored.rows(), stored.row_bytes()}}, stored.file, stored.data};
}

}  // namespace

GgufContainer::GgufContainer(const fs::path& path) : path_(path), files_{path}, first_(path) {
  const size_t parts = metadata().count_or("split.count", 1);
  if (parts <= 1) return;
  const std::vector<std::string> names = parts_of_split(path.filename());
  if (names.size() != parts) {
    throw Error(
        path.string(),
        fmt::format("it is one of {} parts, but its name does not end as NAME-00001-of-{:05}.gguf does",
                    parts, parts),
        "give the parts their own names back");
  }
  files_.clear();
  for (const std::string& name : names) {
    if (has_model_file(files_.emplace_back(path.parent_path() / name))) continue;
    throw Error(files_.back().string(), "this part of the model is missing",
                "download or copy the model again");
  }
  if (files_.front() != path) first_.emplace(files_.front());
}

const GgufContainer::Contents& GgufContainer::contents() const {
  if (contents_) return *contents_;
  std::vector<StoredTensor> tensors = first_->read_tensors();
  for (size_t part = 1; part < files_.size(); ++part) {
    const GgufFile file(files_[part]);
    if (file.metadata().count("split.no") != part)
      file.metadata().fail("split.no", "is not the number in the file's name");
    std::ranges::move(file.read_tensors(), std::back_inserter(tensors));
  }
  if (metadata().count_or("split.tensors.count", tensors.size()) != tensors.size()) {
    metadata().fail("split.tensors.count", "is not the number of tensors in the parts");
  }
  const auto factors = std::ranges::find(tensors, kRopeFactors, &StoredTensor::name);
  constexpr size_t kMostFactors = 4096;
  if (factors != tensors.end() && factors->rows() * factors->columns() > kMostFactors)
    fail(*factors, "is larger than a head");
  JsonView config =
      config_of(metadata(), std::vector<TensorInfo>(tensors.begin(), tensors.end()),
                factors != tensors.end() ? as_dense(*factors, kRopeFactors).floats() : std::vector<float>{});
  if (factors != tensors.end()) tensors.erase(factors);
  const Architecture& architecture = architecture_of(metadata());
  std::vector<NamedModule> modules =
      name_modules(describe_config(config, architecture.naming), architecture.interleaves_heads);
  return contents_.emplace(Contents{std::move(tensors), std::move(config), std::move(modules)});
}

std::vector<Tensor> GgufContainer::read_tensors(Check check) const {
  std::map<std::string, const NamedModule*> by_name;
  for (const NamedModule& module : contents().modules) {
    by_name[module.stem + ".weight"] = &module;
    if (module.has_bias) by_name[module.stem + ".bias"] = &module;
  }
  std::vector<Tensor> tensors;
  for (const StoredTensor& stored : contents().tensors) {
    if (!by_name.contains(stored.name)) {
      throw Unsupported(
          stored.file->path().string(),
          fmt::format("it has a tensor {}, which bitfold cannot follow", printable(stored.name)),
          "run this file with llama.cpp");
    }
    check([&] {
      tensors.push_back(as_tensor(stored, *by_name.at(stored.name), stored.name.ends_with(".bias")));
    });
  }
  return tensors;
}

std::vector<GgufContainer::StoredMatrix> GgufContainer::matrices() const {
  std::map<std::string_view, const StoredTensor*> by_name;
  for (const StoredTensor& tensor : contents().tensors) by_name.emplace(tensor.name, &tensor);
  std::vector<StoredMatrix> found;
  for (const NamedModule& module : contents().modules) {
    const auto tensor = by_name.find(module.stem + ".weight");
    if (module.is_matrix() && tensor != by_name.end()) found.push_back({module, *tensor->second});
  }
  return found;
}

std::vector<std::string> GgufContainer::inner_files() const {
  std::vector<std::string> names = {"config.json", "generation_config.json"};
  if (has_vocabulary(metadata())) names.insert(names.end(), {"tokenizer.json", "tokenizer_config.json"});
  return names;
}

std::optional<JsonView> GgufContainer::side_json(std::string_view name) const {
  if (std::ranges::count(inner_files(), name) == 0) return std::nullopt;
  if (name == "config.json") return contents().config;
  if (name == "generation_config.json") return generation_config_json(metadata());
  return name == "tokenizer.json" ? tokenizer_json(metadata()) : tokenizer_config_json(metadata());
}

}  // namespace bitfold::gguf
