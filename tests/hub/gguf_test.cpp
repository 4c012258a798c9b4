#include "hub/hub_fixture.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

struct HubGguf : Hub {
  HubGguf() {
    hub.files = {{"m-Q4_K_M.gguf", "medium"},
                 {"m-IQ4_XS.gguf", "small"},
                 {"mmproj-Q4_K_M.gguf", "vision"},
                 {"Q8_0/m-Q8_0-00001-of-00002.gguf", "first"},
                 {"Q8_0/m-Q8_0-00002-of-00002.gguf", "second"}};
  }
};

TEST_F(HubGguf, FetchesOnlyTheTypeThatIsNamedAndFindsItOffline) {
  const fs::path file = fetch(Need::Weights, "org/model:q4_k_m");
  EXPECT_EQ(contents(file), "medium");
  EXPECT_THAT(files_in(file.parent_path()), ElementsAre("m-Q4_K_M.gguf"));
  settings.offline = true;
  EXPECT_EQ(fetch(Need::Weights, "org/model:Q4_K_M"), file);
  EXPECT_THAT(fetching(Need::Weights, "org/model:IQ4_XS"), fails_with("org/model"));
}

TEST_F(HubGguf, FetchesEveryPartOfASet) {
  const fs::path file = fetch(Need::Weights, "org/model:Q8_0");
  EXPECT_EQ(contents(file), "first");
  EXPECT_THAT(files_in(file.parent_path()),
              UnorderedElementsAre("m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"));
}

TEST_F(HubGguf, ListsTheChoices) {
  EXPECT_THAT(fetching(Need::Weights, "org/model:Q5_0"), fails_with("Q5_0", "m-IQ4_XS.gguf"));
  EXPECT_THAT(fetching(), fails_with("m-IQ4_XS.gguf", "org/model:Q4_K_M"));
}

}  // namespace
}  // namespace bitfold::test
