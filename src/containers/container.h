// A container turns files into named tensors, and into the side files that transformers would read beside
// them. Names, shapes and side files are always transformers' own, so that nothing above knows which
// container it has.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/json/json_view.h"
#include "containers/tensor.h"

namespace bitfold {

class Container {
 public:
  /// Runs a step that opening can go on without, if the checkpoint is being verified.
  using Check = FunctionRef<bool(FunctionRef<void()> step)>;

  virtual ~Container() = default;

  /// Where the side files are. A file that holds its own is its own folder, and nothing beside it counts.
  virtual fs::path folder() const = 0;
  virtual std::vector<fs::path> weight_files() const = 0;
  /// From headers alone, file by file, in storage order.
  virtual std::vector<Tensor> read_tensors(Check check) const = 0;

  /// The side files that it makes from its own contents, and that are not on the disk.
  virtual std::vector<std::string> inner_files() const { return {}; }
  virtual std::optional<JsonView> side_json(std::string_view name) const = 0;
};

/// For a model's folder, or one of its weight files.
std::unique_ptr<const Container> open_container(const fs::path& path);

/// `Container::folder`, with no file parsed.
fs::path model_folder(const fs::path& path);
/// These two take what that gives.
std::optional<JsonView> read_side_json(const fs::path& folder, std::string_view name);
bool has_side_file(const fs::path& folder, std::string_view name);

}  // namespace bitfold
