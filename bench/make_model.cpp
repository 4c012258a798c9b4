// Writes a random-weight checkpoint with the shape of a published model.
#include <cstdio>
#include <map>

#include <fmt/core.h>

#include "base/staging.h"
#include "bitfold/error.h"
#include "random_model.h"

namespace bitfold {
namespace {

const std::map<std::string, ModelShape>& published_shapes() {
  static const std::map<std::string, ModelShape> shapes = {
      // type, layers, hidden, MLP, heads, KV heads, head width, vocabulary, tied, context
      {"smollm2-135m", {"llama", 30, 576, 1536, 9, 3, 64, 49152, true, 8192}},
      {"qwen3-0.6b", {"qwen3", 28, 1024, 3072, 16, 8, 128, 151936, true, 40960}},
      {"bitnet-2b", {"bitnet", 30, 2560, 6912, 20, 5, 128, 128256, true, 4096}},
      {"llama-3.1-8b", {"llama", 32, 4096, 14336, 32, 8, 128, 128256, false, 131072}},
  };
  return shapes;
}

void make_model(const ModelShape& shape, const fs::path& folder) {
  if (fs::exists(folder)) throw Error(folder.string(), "it already exists", "choose another name");
  Staging staging(folder);
  write_random_model(staging.path(), shape);
  staging.commit();
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  const auto& shapes = bitfold::published_shapes();
  if (argc != 3 || !shapes.contains(argv[1])) {
    fmt::print(stderr, "usage: bitfold-make-model SHAPE FOLDER\nshapes:\n");
    for (const auto& [name, shape] : shapes) fmt::print(stderr, "  {}\n", name);
    return 2;
  }
  bitfold::make_model(shapes.at(argv[1]), argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-make-model: %s\n", error.what());
  return 1;
}
