// libFuzzer's entry points. $BITFOLD_FUZZ names the target, and the last argument is its corpus.
#include <algorithm>
#include <cstdlib>

#include "base/os/file.h"
#include "fuzz/targets.h"

namespace {

std::unique_ptr<bitfold::fuzz::Target> target;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

[[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* name = std::getenv("BITFOLD_FUZZ");
  target = bitfold::fuzz::make_target(name != nullptr ? name : "safetensors");
  const bitfold::fs::path corpus = (*argv)[*argc - 1];
  if (!bitfold::fs::is_directory(corpus)) return 0;
  size_t count = 0;
  for (const std::string& seed : target->seeds()) bitfold::write_text(corpus / std::to_string(count++), seed);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

[[gnu::visibility("default")]] size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room,
                                                              unsigned seed) {
  const size_t offset = target->json_offset();
  if (offset >= size || seed % 3 == 0) return LLVMFuzzerMutate(data, size, room);
  const std::string json =
      bitfold::fuzz::mutate_json({reinterpret_cast<const char*>(data) + offset, size - offset}, seed);
  if (json.empty() || offset + json.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(json, data + offset);
  return offset + json.size();
}
}
// NOLINTEND(readability-identifier-naming)
