#include "containers/safetensors/safetensors_container.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/files/weight_files.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/safetensors/safetensors.h"

namespace bitfold {
namespace {

[[noreturn]] void fail_without_weights(const fs::path& folder) {
  std::vector<std::string> components;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path extension = entry.path().extension();
    const std::string cause =
        fmt::format("it has {}, but no .safetensors weights", entry.path().filename().string());
    if (extension == ".gguf") {
      throw Error(folder.string(), cause, "name the GGUF file itself");
    }
    if (extension == ".bin" || extension == ".pt" || extension == ".pth") {
      throw Error(folder.string(), cause, "load it with transformers and call save_pretrained to convert it");
    }
    if (fs::exists(entry.path() / "config.json")) components.push_back(entry.path().filename().string());
  }
  std::ranges::sort(components);
  throw Error(folder.string(), "it has no .safetensors weights",
              components.empty() ? "name the model's own folder"
                                 : "name one of its folders: " + abridged_list(components));
}

std::vector<fs::path> find_weight_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const std::string& name : choose_weight_files(folder.string(), folder, names_in(folder))) {
    files.push_back(folder / name);
  }
  if (files.empty()) fail_without_weights(folder);
  return files;
}

class SafetensorsContainer final : public Container {
 public:
  explicit SafetensorsContainer(fs::path path) : path_(std::move(path)) {}

  fs::path folder() const override { return model_folder(path_); }
  std::vector<fs::path> weight_files() const override {
    return fs::is_directory(path_) ? find_weight_files(path_) : std::vector{path_};
  }

  std::vector<Tensor> read_tensors(Check check) const override {
    std::vector<Tensor> tensors;
    for (const fs::path& file : weight_files()) {
      check([&] {
        if (file != path_ && !has_model_file(file)) {
          throw Error(file.string(), "this shard of the model is missing",
                      "download or copy the model again");
        }
        std::ranges::move(read_safetensors(file), std::back_inserter(tensors));
      });
    }
    return tensors;
  }

  std::optional<JsonView> side_json(std::string_view name) const override {
    return JsonView::read_if_present(folder() / name);
  }

 private:
  fs::path path_;
};

}  // namespace

std::unique_ptr<const Container> open_safetensors(const fs::path& path) {
  return std::make_unique<SafetensorsContainer>(path);
}

}  // namespace bitfold
