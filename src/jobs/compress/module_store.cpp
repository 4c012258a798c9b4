#include "jobs/compress/module_store.h"

#include "base/json/json.h"
#include "base/os/audience.h"
#include "base/os/staging.h"
#include "containers/safetensors/safetensors.h"

namespace bitfold {
namespace {

fs::path stores_of(const fs::path& output) { return hidden_sibling(output, "resume"); }

}  // namespace

ModuleStore::ModuleStore(const fs::path& output, const std::string& key, const Plan& plan)
    : folder_(stores_of(output) / key), plan_(plan) {}

void ModuleStore::create() const {
  make_private_folder(folder_.parent_path());
  make_private_folder(folder_);
}

void ModuleStore::remove_all(const fs::path& output) {
  constexpr size_t kKeyDigits = 64;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(stores_of(output), ignored)) {
    const std::string name = entry.path().filename();
    if (name.size() == kKeyDigits && name.find_first_not_of("0123456789abcdef") == name.npos)
      fs::remove_all(entry);
  }
  if (fs::is_directory(stores_of(output)))
    fs::remove(stores_of(output), ignored);  // unless a user's files are there
}

uint64_t ModuleStore::missing_bytes() const {
  uint64_t bytes = 0;
  for (size_t module = 0; module < plan_.sources.size(); ++module) {
    if (!has(module)) bytes += lay_out_safetensors(plan_.written_tensors(module)).file_size;
  }
  return bytes;
}

ModuleOutcome ModuleStore::save(size_t module, FunctionRef<ModuleOutcome(const TensorWriter&)> encode) const {
  ModuleOutcome outcome;
  save_safetensors(tensors_path(module), plan_.written_tensors(module), [&](const TensorWriter& writer) {
    outcome = encode(writer);
    write_json(outcome_path(module),
               {{"relative_loss", outcome.relative_loss ? Json(*outcome.relative_loss) : Json()},
                {"notes", outcome.notes}});
  });
  return outcome;
}

ModuleOutcome ModuleStore::copy_to(size_t module, const TensorWriter& writer) const {
  for (const Tensor& tensor : read_safetensors(tensors_path(module))) writer.copy(tensor);
  const JsonView saved = JsonView::read(outcome_path(module));
  ModuleOutcome outcome{.notes = saved.at("notes").strings()};
  if (const auto loss = saved.find("relative_loss")) outcome.relative_loss = loss->number();
  return outcome;
}

}  // namespace bitfold
