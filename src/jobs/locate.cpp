#include "jobs/locate.h"

#include "bitfold/error.h"

namespace bitfold {

fs::path locate_model(const std::string& name, Need need, Reporter& reporter) {
  std::error_code error;
  if (fs::exists(name, error)) return name;
  if (error) throw_file_error(name, "reach", error.value());
  const bool names_file = name.ends_with(".safetensors") || name.ends_with(".json");
  const std::optional<HubName> hub_name = HubName::parse(name);
  if (!hub_name || names_file) {
    throw Error(name, "there is no such folder or file",
                "check the path, or name a model on the Hub as org/name");
  }
  return fetch_from_hub(*hub_name, need, reporter);
}

}  // namespace bitfold
