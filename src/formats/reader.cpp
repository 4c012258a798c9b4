#include "formats/reader.h"

namespace bitfold {

const CompressedModule* Reader::find(std::string_view module) const {
  std::call_once(indexed_, [this] {
    for (const CompressedModule& each : description().modules) by_name_.emplace(each.name, &each);
  });
  const auto entry = by_name_.find(module);
  return entry == by_name_.end() ? nullptr : entry->second;
}

}  // namespace bitfold
