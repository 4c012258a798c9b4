#include "containers/gguf/gguf_container.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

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

void expect_shape(const StoredTensor& stored, Shape expected) {
  if (expected.front() == 0) expected.front() = stored.shape.front();
  const auto squeezed = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  if (squeezed(stored.shape) == squeezed(expected) &&
      (info_of(stored.type).dense || stored.columns() == expected.back()))
    return;
  fail(stored, fmt::format("has shape {}, but the keys make it {}", format_shape(stored.shape),
                           format_shape(expected)));
}

/// Undoes what was done to it.
Tensor as_array(const StoredTensor& stored, const NamedArray& names) {
  expect_shape(stored, names.place.shape);
  Tensor tensor = as_dense(stored, names.spec.tensor);
  tensor.shape = names.spec.shape;
  tensor.data += tensor.offset_of(names.place.first_row * names.row_elements());
  if (names.is_stored_as_is()) return tensor;
  const auto copy = std::make_shared<std::vector<float>>(names.from_stored(tensor.floats()));
  return {{tensor.name, DType::F32, tensor.shape}, stored.file, std::as_bytes(std::span(*copy)).data(), copy};
}

TensorInfo own_rows(const StoredTensor& stored, const NamedModule& names) {
  return {stored.name,
          stored.type,
          {names.shape.front() > 0 ? names.shape.front() : stored.shape.front(), names.shape.back()}};
}

Tensor as_bytes(const StoredTensor& stored, const NamedModule& names) {
  expect_shape(stored, names.place.shape);
  const TensorInfo info = own_rows(stored, names);
  return {{names.module + ".weight", DType::U8, {info.rows(), info.row_bytes()}},
          stored.file,
          stored.data + names.place.first_row * info.row_bytes()};
}

/// Takes them out of `tensors`.
RopeFactors take_rope_factors(std::vector<StoredTensor>& tensors) {
  constexpr size_t kMostFactors = 4096;
  RopeFactors all;
  for (const char* name : {kRopeFactors, kShortFactors, kLongFactors}) {
    const auto factors = std::ranges::find(tensors, name, &StoredTensor::name);
    if (factors == tensors.end()) continue;
    if (factors->rows() * factors->columns() > kMostFactors) fail(*factors, "is larger than a head");
    all[name] = as_dense(*factors, name).floats();
    tensors.erase(factors);
  }
  return all;
}

/// Layers that draft a second token, and the keys and values of layers that borrow theirs.
void drop_unused(std::vector<StoredTensor>& tensors, const ModelSpec& spec, size_t blocks) {
  std::erase_if(tensors, [&](const StoredTensor& tensor) {
    const std::vector<std::string_view> parts = split(tensor.name, '.');
    const int64_t layer = parts.size() > 2 && parts[0] == "blk" ? parse_integer(parts[1]).value_or(-1) : -1;
    if (layer < 0 || std::cmp_greater_equal(layer, blocks)) return false;
    if (std::cmp_greater_equal(layer, spec.layers.size())) return true;
    const auto* attention = spec.layers[layer].front().body<AttentionSpec>();
    return attention != nullptr && attention->borrows_at &&
           (parts[2] == "attn_k" || parts[2] == "attn_v" || parts[2] == "attn_k_norm");
  });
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
  const RopeFactors factors = take_rope_factors(tensors);
  JsonView config = config_of(metadata(), std::vector<TensorInfo>(tensors.begin(), tensors.end()), factors);
  const Architecture& architecture = architecture_of(metadata());
  const ModelSpec spec = describe_config(config, architecture.naming);
  drop_unused(tensors, spec, metadata().count(fmt::format("{}.block_count", architecture.name)));
  std::set<std::string_view> present;
  for (const StoredTensor& tensor : tensors) present.insert(tensor.name);
  Names names =
      name_tensors(spec, architecture, [&](const std::string& name) { return present.contains(name); });
  return contents_.emplace(Contents{std::move(tensors), std::move(config), std::move(names)});
}

std::vector<Tensor> GgufContainer::read_tensors(Check check) const {
  struct Tenants {
    std::vector<const NamedModule*> matrices;
    std::vector<const NamedArray*> arrays;
  };
  std::map<std::string_view, Tenants> by_name;
  for (const NamedModule& matrix : contents().names.matrices)
    by_name[matrix.place.tensor].matrices.push_back(&matrix);
  for (const NamedArray& array : contents().names.arrays)
    by_name[array.place.tensor].arrays.push_back(&array);
  std::vector<Tensor> tensors;
  for (const StoredTensor& stored : contents().tensors) {
    if (!by_name.contains(stored.name)) {
      throw Unsupported(
          stored.file->path().string(),
          fmt::format("it has a tensor {}, which bitfold cannot follow", printable(stored.name)),
          "run this file with llama.cpp");
    }
    check([&] {
      for (const NamedModule* matrix : by_name.at(stored.name).matrices)
        tensors.push_back(as_bytes(stored, *matrix));
      for (const NamedArray* array : by_name.at(stored.name).arrays)
        tensors.push_back(as_array(stored, *array));
    });
  }
  return tensors;
}

std::vector<GgufContainer::StoredMatrix> GgufContainer::matrices() const {
  std::map<std::string_view, const StoredTensor*> by_name;
  for (const StoredTensor& tensor : contents().tensors) by_name.emplace(tensor.name, &tensor);
  std::vector<StoredMatrix> found;
  for (const NamedModule& matrix : contents().names.matrices) {
    if (const auto tensor = by_name.find(matrix.place.tensor); tensor != by_name.end())
      found.push_back({matrix, own_rows(*tensor->second, matrix)});
  }
  return found;
}

std::vector<std::string> GgufContainer::inner_files() const {
  std::vector<std::string> names = {"config.json", "generation_config.json"};
  if (has_vocabulary(metadata())) names.insert(names.end(), {"tokenizer.json", "tokenizer_config.json"});
  if (pooling_json(metadata())) names.insert(names.end(), {"modules.json", std::string(kPoolingFile)});
  return names;
}

std::optional<JsonView> GgufContainer::side_json(std::string_view name) const {
  constexpr const char* kModules = R"([
      {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
      {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
      {"idx": 2, "name": "2", "path": "2_Normalize", "type": "sentence_transformers.models.Normalize"}])";
  if (std::ranges::count(inner_files(), name) == 0) return std::nullopt;
  if (name == kPoolingFile) return pooling_json(metadata());
  if (name == "modules.json") return JsonView::parse(kModules, metadata().origin());
  if (name == "config.json") return contents().config;
  if (name == "generation_config.json") return generation_config_json(metadata());
  return name == "tokenizer.json" ? tokenizer_json(metadata()) : tokenizer_config_json(metadata());
}

}  // namespace bitfold::gguf
