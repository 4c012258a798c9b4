#include "jobs/output/output_file.h"

#include "base/files/sha256.h"
#include "base/files/weight_files.h"
#include "containers/side_files/side_files.h"
#include "formats/registry.h"

namespace bitfold {
namespace {

bool would_join_weights(const fs::path& file, const Checkpoint& model) {
  if (!fs::is_directory(model.path()) || file.parent_path() != fs::canonical(model.folder())) return false;
  FileNames names = names_in(model.folder());
  return names.insert(file.filename()).second &&
         choose_weight_files(model.path().string(), model.folder(), names).contains(file.filename());
}

}  // namespace

OutputFile::OutputFile(Destination destination, const Checkpoint& model, std::vector<fs::path> inputs,
                       Recogniser is_earlier_output)
    : destination_(std::move(destination)),
      is_earlier_output_(is_earlier_output),
      audience_(audience_of(model, destination_.path())) {
  if (fs::is_directory(destination_.path()) || destination_.name().ends_with('/')) {
    destination_.fail("it is a folder", "name a file");
  }
  if (would_join_weights(destination_.path(), model)) {
    destination_.fail("it would be taken for weights of the model beside it", "write it to another folder");
  }
  inputs.push_back(model.folder() / kChecksumsFile);
  inputs.insert(inputs.end(), model.weight_files().begin(), model.weight_files().end());
  inputs.push_back(model.folder() / (model.weights_stem() + ".safetensors.index.json"));
  for (const fs::path& file : FolderContents(model.folder()).side_files)
    inputs.push_back(model.folder() / file);
  for (const std::string& file : format_side_files()) inputs.push_back(model.folder() / file);
  destination_.require_writable(inputs);
  require_replaceable();
}

void OutputFile::commit() {
  require_replaceable();
  if (destination_.exists()) copy_permissions(destination_.path(), draft());
  audience_.restrict(draft());
  staging_->commit();
}

void OutputFile::require_replaceable() const {
  const fs::path& path = destination_.path();
  if (destination_.exists() && !fs::is_empty(path) && !is_earlier_output_(path))
    destination_.require_vacant();
}

}  // namespace bitfold
