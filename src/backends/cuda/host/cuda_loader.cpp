#include "backends/cuda/host/cuda_loader.h"

#include <fmt/core.h>

#include "base/os/shared_library.h"
#include "bitfold/error.h"

// Null, unless the back end is linked in, as it is in the programs that check it.
#pragma weak bitfold_open_cuda_5

namespace bitfold {
namespace {

constexpr const char* kSubject = "--device cuda";
constexpr const char* kLibrary = "libbitfold-cuda.so";

fs::path find_library() {
  const fs::path folder = own_binary().parent_path();
  for (const fs::path& path : {folder / kLibrary, folder.parent_path() / "lib" / kLibrary}) {
    if (fs::exists(path)) return path;
  }
  throw Error(kSubject,
              fmt::format("this build has no CUDA back end: {} is not in {}", kLibrary, folder.string()),
              "run `make build` with nvcc on the PATH, or use --device cpu");
}

decltype(&bitfold_open_cuda_5) find_entry() {
  if (bitfold_open_cuda_5 != nullptr) return bitfold_open_cuda_5;
  const fs::path path = find_library();
  const SharedLibrary library(path);
  if (!library.failure().empty()) {
    throw Error(kSubject, fmt::format("the CUDA back end cannot be loaded: {}", library.failure()),
                "put the folder of NVIDIA's CUDA libraries on LD_LIBRARY_PATH, or use --device cpu");
  }
  void* entry = library.find("bitfold_open_cuda_5");
  if (entry == nullptr) {
    throw Error(path.string(), "this CUDA back end is from another version of bitfold", "run `make build`");
  }
  return reinterpret_cast<decltype(&bitfold_open_cuda_5)>(entry);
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
