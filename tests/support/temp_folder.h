#pragma once

#include <cstdlib>
#include <string>

#include "base/os/file.h"

namespace bitfold::test {

/// A fresh folder that is removed with this object. Its name has a space and an accent, as users' do.
class TempFolder {
 public:
  TempFolder() {
    std::string pattern = (fs::temp_directory_path() / "bitfold tést XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) throw_file_error(pattern, "create", errno);
    path_ = pattern;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

}  // namespace bitfold::test
