#include "formats/loader_notes.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "containers/modules.h"

namespace bitfold {

bool Loader::loads(const Checkpoint& source) const {
  const std::string type = model_type(source);
  return type.empty() || std::ranges::count(split(model_types, ' '), type) > 0;
}

void Loader::advise(const Checkpoint& source, Plan& plan) const {
  if (!loads(source)) {
    return note_failure(fmt::format("is not known to load a model of type {} rightly", model_type(source)),
                        plan.description);
  }
  const std::string model = model_class(source);
  if (contains(example, "{model}") ? !model.empty() : model.ends_with("ForCausalLM"))
    plan.loading = {
        contains(example, "{model}") ? "transformers and " + std::string(name) : std::string(name), "python",
        std::string(example)};
}

void Loader::note_failure(std::string_view cause, Description& description) const {
  description.notes.push_back(fmt::format("{} {}. Load it with bitfold.torch.load_into.", name, cause));
}

}  // namespace bitfold
