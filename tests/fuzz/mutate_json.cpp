// Changing bytes rarely keeps JSON whole, and so rarely gets past its parser.
#include <random>

#include "base/json/json.h"
#include "bitfold/error.h"
#include "fuzz/targets.h"

namespace bitfold::fuzz {
namespace {

void collect(Json& value, std::vector<Json*>& all) {
  all.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& child : value) collect(child, all);
}

}  // namespace

std::string mutate_json(std::string_view text, unsigned seed) try {
  static const Json awkward =
      parse_json(R"([0, -1, 1, 2, 3, 4, 6, 8, 16, 255, 4096, 65536, 16777215, 2147483647,
      4294967296, 9223372036854775807, 0.5, 1e-40, 1e300, NaN, -Infinity, true, false, null, "", ".", "*", "auto",
      "U8", "I8", "I16", "I32", "I64", "F32", "F16", "F8_E4M3", [], [0], [1], [-1, -1], [0, 0], {}])",
                 "");
  std::mt19937 random(seed);
  Json root = parse_json(text, "");
  std::vector<Json*> all;
  collect(root, all);
  Json& value = *all[random() % all.size()];
  const unsigned choice = random() % 4;
  if (choice == 0 && value.is_structured() && !value.empty()) {
    const auto child = std::next(value.begin(), static_cast<ptrdiff_t>(random() % value.size()));
    if (value.is_array() && random() % 2 == 0) {
      value.push_back(Json(*child));
    } else {
      value.erase(child);
    }
  } else if (choice == 0 && value.is_number_unsigned()) {
    const auto number = value.get<uint64_t>();
    value = std::array{number + 1, number - 1, number * 2, number / 2}[random() % 4];
  } else {
    value = Json(choice == 1 ? *all[random() % all.size()] : awkward[random() % awkward.size()]);
  }
  return dump_json(root, -1);
} catch (const Error&) {
  return {};
}

}  // namespace bitfold::fuzz
