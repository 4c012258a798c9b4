// Whole models whose inner values are hard on the tuned path, against the exact one.
#include <gmock/gmock.h>

#include "support/edited_weights.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

constexpr double kBFloat16Error = 0.015;

class AwkwardValues : public testing::Test {
 protected:
  AwkwardValues() { write_tiny_model(source); }

  void expect_near_exact(const fs::path& model, double tolerance, RuntimeOptions options = {}) const {
    options.exact = true;
    const Matrix exact = run_model(model, tokens, options);
    options.exact = false;
    for (const Isa isa : available_isas()) {
      options.isa = isa;
      EXPECT_LT(relative_l2(run_model(model, tokens, options), exact),
                has_bfloat16(isa) ? std::max(tolerance, kBFloat16Error) : tolerance)
          << model.filename() << ", " << isa_name(isa);
    }
  }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const std::vector<Token> tokens = random_tokens(70);
};

TEST_F(AwkwardValues, KeysAndValuesBeyondTheRangeOfHalves) {
  const Matrix plain = run_model(source, tokens);
  for (const auto& [keys, values] : {std::pair{0x1p18F, 0x1p-30F}, {0x1p-30F, 0x1p18F}, {0x1p40F, 0x1p40F}}) {
    const fs::path scaled = folder / std::to_string(keys);
    write_tiny_model(scaled);
    scale_keys_and_values(scaled, keys, values);
    EXPECT_EQ(relative_l2(run_model(scaled, tokens), plain), 0) << keys << ", " << values;
  }
  expect_near_exact(source, 1e-3);
}

TEST_F(AwkwardValues, AFewChannelsAHundredTimesTheRest) {
  add_outlier_channels(source);
  expect_near_exact(source, 1e-3);
  for (const char* method : {"quanto:qint8", "quanto:qint4", "quanto:qint2", "quanto:qfloat8", "vptq:4bit"}) {
    compress_to(source, folder / method, method);
    expect_near_exact(folder / method, 0.03);
  }
  // Its own rounding of activations would turn any difference into a large one.
  compress_to(source, folder / "slidesparse", "slidesparse:2:8");
  expect_near_exact(folder / "slidesparse", 0.03, {.activation_bits = 16});
}

}  // namespace
}  // namespace bitfold::test
