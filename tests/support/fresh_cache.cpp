#include <cstdlib>
#include <optional>

#include <gtest/gtest.h>

#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

/// What another build measured must not stand in for this one's.
class FreshCache final : public testing::Environment {
 public:
  void SetUp() override { setenv("BITFOLD_CACHE", folder_.emplace().path().c_str(), 1); }
  void TearDown() override { folder_.reset(); }

 private:
  std::optional<TempFolder> folder_;
};

[[maybe_unused]] const testing::Environment* const fresh_cache =
    testing::AddGlobalTestEnvironment(new FreshCache);

}  // namespace
}  // namespace bitfold::test
