#include "kernels/cuda_loader.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include "base/file.h"
#include "bitfold/error.h"

// Null, unless the back end is linked in, as it is in the programs that check it.
#pragma weak bitfold_open_cuda_1

namespace bitfold {
namespace {

constexpr const char* kSubject = "--device cuda";
constexpr const char* kLibrary = "libbitfold-cuda.so";

/// The program, the shared library or the Python module that this code is in.
fs::path own_file() {
  Dl_info info;
  link_map* object = nullptr;
  dladdr1(kLibrary, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool in_program = object == nullptr || object->l_name[0] == '\0';
  return fs::weakly_canonical(in_program ? "/proc/self/exe" : object->l_name);
}

fs::path find_library() {
  const fs::path folder = own_file().parent_path();
  for (const fs::path& path : {folder / kLibrary, folder.parent_path() / "lib" / kLibrary}) {
    if (fs::exists(path)) return path;
  }
  throw Error(kSubject,
              fmt::format("this build has no CUDA back end: {} is not in {}", kLibrary, folder.string()),
              "run `make build` with nvcc on the PATH, or use --device cpu");
}

/// The library is never closed: the CUDA runtime in it lasts as long as the process.
decltype(&bitfold_open_cuda_1) find_entry() {
  if (bitfold_open_cuda_1 != nullptr) return bitfold_open_cuda_1;
  const fs::path path = find_library();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Error(kSubject, fmt::format("the CUDA back end cannot be loaded: {}", dlerror()),
                "put the folder of NVIDIA's CUDA libraries on LD_LIBRARY_PATH, or use --device cpu");
  }
  void* entry = dlsym(library, "bitfold_open_cuda_1");
  if (entry == nullptr) {
    throw Error(path.string(), "this CUDA back end is from another version of bitfold", "run `make build`");
  }
  return reinterpret_cast<decltype(&bitfold_open_cuda_1)>(entry);
}

}  // namespace

void ProgramHost::fail(const std::string& cause, const std::string& fix) const {
  throw Error(kSubject, cause, fix);
}

std::shared_ptr<device::Backend> open_cuda(ThreadPool& pool) {
  struct Opened {
    explicit Opened(ThreadPool& threads) : host(threads), backend(find_entry()(host)) {}

    ProgramHost host;
    std::unique_ptr<device::Backend> backend;
  };
  const auto opened = std::make_shared<Opened>(pool);
  return {opened, opened->backend.get()};
}

}  // namespace bitfold
