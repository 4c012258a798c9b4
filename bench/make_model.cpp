// Writes a random-weight checkpoint with the shape of a published model.
#include <cstdio>
#include <map>

#include <fmt/core.h>

#include "base/os/staging.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "random_model.h"

namespace bitfold {
namespace {

const std::map<std::string, ModelShape>& published_shapes() {
  static const std::map<std::string, ModelShape> shapes = {
      // type, layers, hidden, MLP, heads, KV heads, head width, vocabulary, tied, context
      {"smollm2-135m", {"llama", 30, 576, 1536, 9, 3, 64, 49152, true, 8192}},
      {"qwen3-0.6b", {"qwen3", 28, 1024, 3072, 16, 8, 128, 151936, true, 40960}},
      {"qwen3.5-0.8b",
       {"qwen3_5_text", 24, 1024, 3584, 8, 2, 256, 248320, true, 262144, DType::BF16, false,
        R"({"linear_num_value_heads": 16})"}},
      // A twelfth of Qwen3-30B-A3B's layers, and of its vocabulary.
      {"qwen3-moe-2.5b",
       {"qwen3_moe", 4, 2048, 6144, 32, 4, 128, 12672, false, 40960, DType::BF16, false,
        R"({"norm_topk_prob": true})"}},
      {"bitnet-2b", {"bitnet", 30, 2560, 6912, 20, 5, 128, 128256, true, 4096}},
      {"llama-3.1-8b", {"llama", 32, 4096, 14336, 32, 8, 128, 128256, false, 131072}},
      // An eighth of its layers, and of its vocabulary.
      {"llama-3.1-8b-eighth", {"llama", 4, 4096, 14336, 32, 8, 128, 16032, false, 131072}},
      {"yue2-3b", {"yue2", 28, 2048, 6144, 16, 8, 128, 184704, false, 24576}},
  };
  return shapes;
}

/// YuE2 is a Qwen3 with a twin of each layer for audio, and adapters to and from the latents of its VAE.
std::vector<TensorSpec> yue2_tensors(ModelShape shape) {
  shape.model_type = "qwen3";
  std::vector<TensorSpec> tensors = tensors_of(shape);
  for (TensorSpec twin : tensors_of(shape)) {
    constexpr std::string_view kLayers = "model.layers.";
    constexpr std::string_view kPost = "post_attention";
    if (!twin.name.starts_with(kLayers)) continue;
    if (contains(twin.name, kPost)) twin.name.replace(twin.name.find(kPost), kPost.size(), "pre_mlp");
    twin.name.insert(twin.name.find('.', kLayers.size()) + 1, "nar_");
    tensors.push_back(twin);
  }
  const auto add_linear = [&](const std::string& name, size_t outputs, size_t inputs) {
    tensors.push_back({name + ".weight", shape.dtype, {outputs, inputs}});
    tensors.push_back({name + ".bias", shape.dtype, {outputs}});
  };
  constexpr size_t kLatent = 64;
  constexpr size_t kTimeFrequencies = 256;
  add_linear("vae2llm", shape.hidden, kLatent);
  add_linear("llm2vae", kLatent, shape.hidden);
  add_linear("time_embedder.mlp.0", shape.hidden, kTimeFrequencies);
  add_linear("time_embedder.mlp.2", shape.hidden, shape.hidden);
  tensors.push_back({"latent_pos_embed.pe", shape.dtype, {shape.context, shape.hidden}});
  return tensors;
}

void make_model(const ModelShape& shape, const fs::path& folder, bool sparse) {
  if (fs::exists(folder)) throw Error(folder.string(), "it already exists", "choose another name");
  Staging staging(folder);
  if (shape.model_type == "yue2") {
    write_random_tensors(staging.path(), yue2_tensors(shape));
    write_text(staging.path() / "config.json",
               R"({"architectures": ["YuE2ForCausalLM"], "model_type": "yue2"})");
  } else if (sparse) {
    write_sparse_model(staging.path(), shape);
  } else {
    write_random_model(staging.path(), shape);
  }
  staging.commit();
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  const auto& shapes = bitfold::published_shapes();
  const bool sparse = argc == 4 && argv[3] == std::string("--sparse") && argv[1] != std::string("yue2-3b");
  if ((argc != 3 && !sparse) || !shapes.contains(argv[1])) {
    fmt::print(stderr,
               "usage: bitfold-make-model SHAPE FOLDER [--sparse]\n--sparse writes headers only, for a dry "
               "run; not for yue2-3b\nshapes:\n");
    for (const auto& [name, shape] : shapes) fmt::print(stderr, "  {}\n", name);
    return 2;
  }
  bitfold::make_model(shapes.at(argv[1]), argv[2], sparse);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-make-model: %s\n", error.what());
  return 1;
}
