#include "server/embedding_modules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/checkpoint.h"
#include "containers/gguf/vocabulary.h"

namespace bitfold::server {
namespace {

constexpr std::string_view kUsualPooling = "1_Pooling";
constexpr std::string_view kFix = "use `bitfold forward` for the hidden states";

[[noreturn]] void refuse_name(const JsonView& name) {
  refuse_unsupported(name, fmt::format("is {}, which bitfold does not run", name.string()), kFix);
}

/// The class that `name` ends in, which must be the package's own: custom code may use any name.
std::string class_of(const JsonView& name, std::string_view package) {
  if (!name.string().starts_with(package)) refuse_name(name);
  return std::string(split(name.string(), '.').back());
}

fs::path required_file(const fs::path& path) {
  if (has_model_file(path)) return path;
  throw Error(path.string(), "it is missing", "download or copy the model again");
}

fs::path folder_of(const JsonView& module, const fs::path& model) {
  const JsonView path = module.at("path");
  if (contains(path.string(), "/") || path.string() == "..")
    path.fail("is not a folder of the model", "correct the file");
  return model / path.string();
}

/// A module can also be pointed at the tokens' states, or store its result aside.
void require_acts_on_the_embedding(const JsonView& config) {
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (config.string_or(key, "sentence_embedding") != "sentence_embedding") refuse_name(config.at(key));
  }
}

void normalize(std::vector<float>& vector) {
  constexpr double kSmallestNorm = 1e-12;
  const double squares = std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
  const double norm = std::max(std::sqrt(squares), kSmallestNorm);
  for (float& value : vector) value = static_cast<float>(value / norm);
}

class Dense {
 public:
  Dense(const fs::path& folder, size_t in_features) {
    const JsonView config = JsonView::read(required_file(folder / "config.json"));
    require_acts_on_the_embedding(config);
    if (config.boolean_or("use_residual", false)) {
      refuse_unsupported(config.at("use_residual"), "is true, which bitfold does not run", kFix);
    }
    if (const auto name = config.find("activation_function")) activation_ = activation_named(*name);

    const Checkpoint weights(required_file(folder / "model.safetensors"));
    const size_t width = config.at("out_features").count();
    if (width == 0) config.at("out_features").fail("should be above zero", "correct the file");
    weight_ = weights.at("linear.weight").expect_dense_float().expect_shape({width, in_features}).floats();
    bias_ = config.boolean_or("bias", true)
                ? weights.at("linear.bias").expect_dense_float().expect_shape({width}).floats()
                : std::vector<float>(width);
  }

  size_t out_features() const { return bias_.size(); }

  void operator()(std::vector<float>& vector) const {
    std::vector<float> output(out_features());
    for (size_t row = 0; row < output.size(); ++row) {
      const double sum = std::inner_product(vector.begin(), vector.end(), &weight_[row * vector.size()], 0.0);
      output[row] = static_cast<float>(activation_(sum + bias_[row]));
    }
    vector = std::move(output);
  }

 private:
  using Activation = double (*)(double);

  static double tanh(double x) { return std::tanh(x); }

  static Activation activation_named(const JsonView& name) {
    const std::string kind = class_of(name, "torch.nn.");
    if (kind == "Tanh") return tanh;
    if (kind == "Identity") return [](double x) { return x; };
    if (kind == "ReLU") return [](double x) { return std::max(x, 0.0); };
    refuse_name(name);
  }

  Activation activation_ = tanh;
  std::vector<float> weight_;
  std::vector<float> bias_;
};

}  // namespace

bool EmbeddingModules::are_in(const fs::path& folder) {
  return fs::exists(folder / "modules.json") || fs::exists(folder / kUsualPooling);
}

EmbeddingModules::EmbeddingModules(const fs::path& folder, const ModelSpec& model) : width_(model.hidden) {
  const std::optional<JsonView> list = JsonView::read_if_present(folder / "modules.json");
  if (!list) {
    if (!model.is_causal()) pooling_.modes = {Pooling::Mode::Mean};
    if (are_in(folder)) {
      set_pooling(folder / kUsualPooling);
    } else if (const std::optional<JsonView> own = read_side_json(folder, gguf::kPoolingFile)) {
      pooling_ = Pooling::read(*own);
    }
    later_modules_.emplace_back(normalize);
    return;
  }
  if (const auto config = JsonView::read_if_present(folder / "config_sentence_transformers.json")) {
    if (config->string_or("model_type", "SentenceTransformer") != "SentenceTransformer")
      refuse_name(config->at("model_type"));
    if (const size_t kept = config->count_or("truncate_dim", 0); kept > 0) truncate_dim_ = kept;
  }
  read_modules(folder, *list);
}

void EmbeddingModules::read_modules(const fs::path& folder, const JsonView& list) {
  const std::vector<JsonView> modules = list.items();
  ends_normalized_ = false;
  for (size_t i = 0; i < modules.size(); ++i) {
    const JsonView type = modules[i].at("type");
    const std::string kind = class_of(type, "sentence_transformers.");
    const fs::path own_folder = folder_of(modules[i], folder);
    if (i == 0 && kind == "Transformer") {
      if (own_folder.has_filename() && fs::exists(own_folder / "config.json") &&
          !fs::equivalent(own_folder, folder)) {
        refuse_unsupported(modules[i].at("path"), "names another model than this one", "serve that folder");
      }
    } else if (i == 1 && kind == "Pooling") {
      set_pooling(own_folder);
    } else if (i > 1 && kind == "Dense") {
      Dense dense(own_folder, width_);
      width_ = dense.out_features();
      later_modules_.emplace_back(std::move(dense));
      ends_normalized_ = false;
    } else if (i > 1 && kind == "Normalize") {
      if (const auto config = JsonView::read_if_present(own_folder / "config.json"))
        require_acts_on_the_embedding(*config);
      later_modules_.emplace_back(normalize);
      ends_normalized_ = true;
    } else if (i < 2 || kind != "Dropout") {
      refuse_unsupported(type, fmt::format("is {}, which bitfold does not run there", type.string()),
                         "it runs Transformer, Pooling, and then any of Dense, Normalize and Dropout");
    }
  }
  if (modules.size() < 2) refuse_unsupported(list, "lists no Pooling module", kFix);
}

void EmbeddingModules::set_pooling(const fs::path& module_folder) {
  pooling_ = Pooling::read(JsonView::read(required_file(module_folder / "config.json")));
  width_ *= pooling_.modes.size();
}

std::vector<float> EmbeddingModules::finish(std::vector<float> pooled,
                                            std::optional<size_t> dimensions) const {
  for (const auto& module : later_modules_) module(pooled);
  pooled.resize(std::min(width_, dimensions.value_or(truncate_dim_.value_or(width_))));
  if (dimensions && ends_normalized_) normalize(pooled);
  return pooled;
}

}  // namespace bitfold::server
