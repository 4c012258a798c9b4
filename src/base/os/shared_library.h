#pragma once

#include <string>

#include "base/os/file.h"

namespace bitfold {

/// The program, the shared library or the Python module that this code is in.
fs::path own_binary();

/// A library that is loaded at run time, and stays so for the life of the process.
class SharedLibrary {
 public:
  explicit SharedLibrary(const fs::path& path);

  /// Why it did not load. Empty if it did.
  const std::string& failure() const { return failure_; }
  /// Null if it has no such symbol.
  void* find(const char* symbol) const;

 private:
  void* handle_;
  std::string failure_;
};

}  // namespace bitfold
