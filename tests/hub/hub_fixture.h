#pragma once

#include <optional>
#include <random>

#include "hub/fake_hub.h"
#include "hub/hub.h"
#include "hub/settings.h"
#include "support/environment.h"
#include "support/errors.h"
#include "support/temp_folder.h"

namespace bitfold::test {

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

inline std::string safetensors(size_t header_size, size_t data_size) {
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(header_size >> shift);
  bytes += "{}" + std::string(header_size - 2, ' ');
  std::mt19937 random(header_size);
  for (size_t index = 0; index < data_size; ++index) bytes += static_cast<char>(random() | 1);
  return bytes;
}

inline std::string contents(const fs::path& path) { return File(path, File::Mode::Read).read_all(); }

inline std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder));
  }
  return names;
}

struct Hub : testing::Test, Reporter {
  Hub() {
    environment.set("no_proxy", "127.0.0.1");
    hub.files = {{"config.json", "{}"}, {"tokenizer.json", "[]"}, {kWeights, weights}};
  }

  void warn(std::string_view message) override {
    warnings.emplace_back(message);
    on_warning();
  }

  fs::path fetch(Need need = Need::Weights, std::string_view name = "org/model") {
    return fetch_from_hub(*HubName::parse(name), need, *this, settings);
  }
  auto fetching(Need need = Need::Weights, std::string_view name = "org/model") {
    return [=, this] { fetch(need, name); };
  }

  void tamper_with(const std::string& part, const std::function<void(Reply&)>& change) {
    hub.tamper([=](const Request& request, Reply& reply) {
      if (contains(request.target, part)) change(reply);
    });
  }
  void answer(const std::string& part, const Reply& fixed) {
    tamper_with(part, [=](Reply& reply) { reply = fixed; });
  }
  void behave() {
    tamper_with("", [](Reply&) {});
  }
  void shard() {
    hub.files.erase(kWeights);
    hub.files[kIndex] =
        R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}})";
    hub.files["a.safetensors"] = weights;
    hub.files["b.safetensors"] = safetensors(70'000, 30'000);
  }

  std::vector<std::string> ranges_asked(std::string_view part) const {
    std::vector<std::string> ranges;
    for (const Request& request : hub.server.requests(part)) ranges.push_back(request.range);
    return ranges;
  }

  Environment environment;
  TempFolder cache;
  FakeHub hub;
  HubSettings settings{
      .endpoint = hub.server.url(), .cache = cache.path(), .attempts = 3, .longest_pause = {}};
  const std::string weights = safetensors(92, 99'900);
  const fs::path repository = cache / "models--org--model";
  const fs::path partial = repository / "blobs" / (sha256(weights) + ".incomplete");
  std::vector<std::string> warnings;
  std::function<void()> on_warning = [] {};
};

}  // namespace bitfold::test
