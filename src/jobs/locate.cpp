#include "jobs/locate.h"

#include "bitfold/error.h"

namespace bitfold {
namespace {

/// Whether a name that the Hub could have is more likely a mistyped path, which the Hub need not hear of.
bool looks_local(const fs::path& path, const HubName& name) {
  if (!name.gguf.empty()) return false;
  const fs::path extension = path.extension();
  if (extension == ".safetensors" || extension == ".json" || extension == ".gguf" || extension == ".txt")
    return true;
  std::error_code ignored;
  return !name.subfolder.empty() && fs::exists(*path.begin(), ignored);
}

}  // namespace

fs::path locate_model(const std::string& name, Need need, Reporter& reporter) {
  std::error_code error;
  if (fs::exists(name, error)) return name;
  if (error) throw_file_error(name, "reach", error.value());
  const std::optional<HubName> hub_name = HubName::parse(name);
  if (!hub_name || looks_local(name, *hub_name)) {
    throw Error(name, "there is no such folder or file",
                "check the path, or name a model on the Hub as org/name");
  }
  return fetch_from_hub(*hub_name, need, reporter);
}

}  // namespace bitfold
