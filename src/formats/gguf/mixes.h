// llama.cpp's names for whole files. Each gives most matrices one type, and the more sensitive ones a wider.
#pragma once

#include <span>

#include "containers/gguf/tensor_names.h"
#include "containers/gguf/tensor_types.h"

namespace bitfold::gguf {

struct Mix {
  std::string_view name;
  uint32_t file_type;
  Type usual;
};

std::span<const Mix> all_mixes();
/// These give null for none. A name is in either case.
const Mix* find_mix(size_t file_type);
const Mix* find_mix(std::string_view name);
const TypeInfo* find_type(std::string_view name);
/// The plainest whose usual type is this.
const Mix& mix_of(Type type);

/// What the mixes ask about a model.
struct MixContext {
  size_t layers;
  size_t queries_per_key;
  bool has_tied_head;
  /// Where llama.cpp asks whether it has an importance matrix.
  bool is_calibrated;
};

Type type_in_mix(const Mix& mix, const NamedModule& matrix, const MixContext& context);

/// `type`, or what stands in for it if its blocks do not divide the row.
Type fitting(Type type, size_t columns);

}  // namespace bitfold::gguf
