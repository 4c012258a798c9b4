#include "base/files/model_file.h"

#include <algorithm>

#include "bitfold/error.h"

namespace bitfold {

bool has_model_file(const fs::path& path) {
  std::error_code error;
  if (fs::symlink_status(path, error).type() == fs::file_type::not_found) return false;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) {
    throw Error(path.string(), "it is a link to nothing",
                "download the model again, or copy it with `cp -L`, which follows links");
  }
  if (error) throw_file_error(path, "reach", error.value());
  if (!fs::is_regular_file(status)) {
    throw Error(path.string(), "it is not an ordinary file", "check where the model came from");
  }
  return true;
}

bool is_within(const fs::path& inner, const fs::path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

void refuse_lfs_pointer(std::string_view contents, std::string_view origin) {
  if (!contents.starts_with("version https://git-lfs")) return;
  throw Error(origin, "it is a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository");
}

}  // namespace bitfold
