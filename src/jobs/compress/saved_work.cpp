#include "jobs/compress/saved_work.h"

#include <cstdlib>

#include "backends/cuda/host/device_backend.h"
#include "base/files/sha256.h"
#include "base/json/json.h"
#include "base/os/audience.h"
#include "base/os/staging.h"
#include "bitfold/error.h"
#include "bitfold/version.h"
#include "quantize/sampled_text.h"

namespace bitfold {
namespace {

std::optional<fs::path> cache_file(const std::string& key) {
  for (const auto& [variable, below] :
       {std::pair{"BITFOLD_CACHE", ""}, {"XDG_CACHE_HOME", "bitfold"}, {"HOME", ".cache/bitfold"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && fs::path(value).is_absolute())
      return fs::path(value) / below / "calibration" / (key + ".json");
  }
  return std::nullopt;
}

std::string digest_of(const Json& value) { return sha256_of(dump_json(value, -1)); }

/// Empty if there is none, or if it has been changed.
std::string read_work(const fs::path& file) try {
  const JsonView saved = JsonView::read(file);
  const Json& work = saved.at("work").value();
  return saved.at("sha256").string() == digest_of(work) ? work.dump() : "";
} catch (const Error&) {
  return "";
}

}  // namespace

std::string SavedWork::key_of(Json work) {
  if (weight_digests_.empty())
    std::ranges::transform(source_.weight_files(), std::back_inserter(weight_digests_),
                           [](const fs::path& file) { return sha256_of_file(file); });
  work["program"] = {version(), isa_name(runtime_.isa)};
  if (runtime_.backend) work["gpu"] = runtime_.backend->properties().name;
  work["config"] = source_.config() ? source_.config()->value() : Json();
  work["weights"] = weight_digests_;
  return digest_of(work);
}

Json SavedWork::recall(const std::string& key, Communicator& ranks) const {
  const std::optional<fs::path> file = cache_file(key);
  std::string text = file && ranks.leads() ? read_work(*file) : "";
  ranks.share(text);
  return text.empty() ? Json() : Json::parse(text);
}

void SavedWork::keep(const std::string& key, const Json& work) const try {
  const std::optional<fs::path> file = cache_file(key);
  if (!file) return;
  fs::create_directories(file->parent_path().parent_path());
  make_private_folder(file->parent_path());
  Staging staging(*file);
  write_json(staging.path(), {{"sha256", digest_of(work)}, {"work", work}});
  staging.commit();
} catch (const std::runtime_error& error) {
  reporter_.warn(std::string("the calibration is not kept for another run: ") + error.what());
}

std::vector<Window> SavedWork::sampled_text(const Weights& weights, size_t tokens, uint64_t seed,
                                            Communicator& ranks) {
  const std::string key =
      key_of({{"openings", openings_of(source_, tokens)}, {"tokens", tokens}, {"seed", seed}});
  if (const Json saved = recall(key, ranks); !saved.is_null()) return saved.get<std::vector<Window>>();
  std::vector<Window> text = sample_text(weights, tokens, seed, reporter_, ranks);
  if (ranks.leads()) keep(key, text);
  return text;
}

Sensitivities SavedWork::sensitivities(const Weights& weights, const std::vector<Window>& text,
                                       const std::set<std::string>& modules, Communicator& ranks) {
  const std::string key = key_of({{"measured", modules}, {"text", text}});
  if (const Json saved = recall(key, ranks); !saved.is_null()) {
    reporter_.inform("using the measurements of an earlier run");
    return saved.get<Sensitivities>();
  }
  std::string measured;
  if (ranks.leads()) {
    const Json work = measure_sensitivities(weights, text, modules, reporter_);
    keep(key, work);
    measured = work.dump();
  }
  ranks.share(measured);
  return Json::parse(measured).get<Sensitivities>();
}

}  // namespace bitfold
