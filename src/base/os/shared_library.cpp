#include "base/os/shared_library.h"

#include <dlfcn.h>
#include <link.h>

namespace bitfold {

fs::path own_binary() {
  static const char anchor = 0;
  Dl_info info;
  link_map* object = nullptr;
  dladdr1(&anchor, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool in_program = object == nullptr || object->l_name[0] == '\0';
  return fs::weakly_canonical(in_program ? "/proc/self/exe" : object->l_name);
}

SharedLibrary::SharedLibrary(const fs::path& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), failure_(handle_ == nullptr ? dlerror() : "") {}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace bitfold
