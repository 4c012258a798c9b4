#include "formats/gguf/gguf.h"

#include <cmath>

#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "jobs/verify/verify.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"
#include "text/tokenizer.h"

namespace bitfold::test {
namespace {

class Gguf : public testing::Test {
 protected:
  Gguf() { write_gguf_source(source, {"llama", 1, 256, 96, 4, 2, 16, 270, true, 64}); }

  void write(const std::string& method = "gguf:Q8_0", const Options& options = {}) {
    compress_to(source, output, method, {.threads = 1}, options);
  }
  auto opening() const {
    return [this] { inspect(output); };
  }

  /// Overwrites the bytes that follow `text`, after `skipped` more.
  template <class T>
  void patch(const std::string& text, size_t skipped, T value) const {
    File(output, File::Mode::Write)
        .write_at(bytes_of(output).find(text) + text.size() + skipped, std::as_bytes(std::span(&value, 1)));
  }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path output = folder / "model.gguf";
  Runtime runtime{{.threads = 3}};
};

class GgufPreset : public Gguf, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Formats, GgufPreset, testing::ValuesIn(gguf::format().info().presets),
                         [](const auto& test) { return test.param; });

TEST_P(GgufPreset, IsPredictedRepeatedVerifiedAndExported) {
  write("gguf:" + GetParam());
  CompressRequest request{
      source,  {folder / "again.gguf"}, Method(gguf::format(), GetParam()), {}, {.tokens = 256},
      nullptr, /*dry_run=*/true};
  const Summary planned = compress(request, runtime, Reporter::silent()).summary;
  EXPECT_FALSE(fs::exists(folder / "again.gguf"));
  EXPECT_EQ(planned.size_bytes, fs::file_size(output));
  EXPECT_EQ(planned.compressed.bits_per_weight(), inspect(output).compressed.bits_per_weight());
  request.dry_run = false;
  compress(request, runtime, Reporter::silent());
  EXPECT_TRUE(bytes_of(output) == bytes_of(folder / "again.gguf"));

  EXPECT_THAT(verify(output, source, runtime, Reporter::silent()).problems, testing::IsEmpty());
  export_dense(output, {folder / "dense"}, DType::F32, runtime, Reporter::silent());
  const Matrix expected = run_model(folder / "dense", random_tokens(9), {.exact = true});
  EXPECT_LT(relative_l2(run_model(output, random_tokens(9), {.exact = true}), expected), 1e-5);
  EXPECT_LT(relative_l2(run_model(output, random_tokens(9)), expected), 0.03);
}

TEST_F(Gguf, CarriesItsTokenizer) {
  write();
  const auto encode = [](const fs::path& model) {
    return Tokenizer(model).encode("a é</s>", Tokenizer::Specials::Add);
  };
  EXPECT_EQ(encode(output), encode(source));
}

TEST_F(Gguf, TypesCanBeFixedAndImitated) {
  write("gguf:Q4_0", {{"--set", "*.mlp.*=q5_1"}, {"--set", "blk.0.ffn_up=Q6_K"}, {"--effort", "none"}});
  compress({source,
            {folder / "like.gguf"},
            Method(gguf::format(), "", {{"--effort", "none"}}),
            {.like = read_manifest(output)}},
           runtime, Reporter::silent());
  for (const fs::path& file : {output, folder / "like.gguf"}) {
    const Description written = inspect(file).compressed;
    EXPECT_EQ(written.find("model.layers.0.mlp.up_proj")->scheme, "Q6_K");
    EXPECT_EQ(written.find("model.layers.0.mlp.gate_proj")->scheme, "Q5_1");
    EXPECT_EQ(written.find("model.layers.0.self_attn.q_proj")->scheme, "Q4_0");
  }
  EXPECT_THAT([&] { compress_to(source, folder / "x", "gguf", {}, {{"--set", "mlp=Q4_0"}}); },
              fails_with("matches none"));
  EXPECT_THAT([&] { write("gguf:IQ1_S"); }, fails_with<UsageError>("no such type", "Q4_K_M"));
}

TEST_F(Gguf, OnlyEightBitsOrMoreAreCompressedAgain) {
  write();
  compress_to(output, folder / "small.gguf", "gguf:Q4_0");
  EXPECT_THAT([&] { compress_to(folder / "small.gguf", folder / "smaller.gguf", "gguf:Q2_K"); },
              fails_with("already compressed"));
}

TEST_F(Gguf, ForceReplacesOnlyAGgufThatIsNoInput) {
  const auto force = [&](const fs::path& from, const fs::path& to) {
    return [=, this] {
      compress({from, {to, true}, Method(gguf::format(), "Q8_0")}, runtime, Reporter::silent());
    };
  };
  write_text(output, "my notes");
  EXPECT_THAT(force(source, output), fails_with("not a GGUF"));
  EXPECT_EQ(bytes_of(output), "my notes");
  fs::remove(output);
  write("gguf:F16");
  EXPECT_THAT([&] { write(); }, fails_with("already exists"));
  EXPECT_THAT(force(output, output), fails_with("is an input"));
  force(source, output)();
  EXPECT_EQ(inspect(output).compressed.modules.front().scheme, "Q8_0");
}

TEST_F(Gguf, RefusesWeightsThatAreNotFiniteAndLeavesNoOutput) {
  overwrite_value(source, "model.layers.0.mlp.down_proj.weight", 500, NAN);
  EXPECT_THAT([&] { write(); }, fails_with("source", "NaN"));
  EXPECT_FALSE(fs::exists(output));
}

TEST_F(Gguf, EveryCutIsRefused) {
  write();
  for (size_t size = fs::file_size(output) - 40; size > 0; size = size * 7 / 10) {
    fs::resize_file(output, size);
    EXPECT_THAT(opening(), fails_with("model.gguf", "again")) << size;
  }
}

TEST_F(Gguf, CountsPastTheLimitsAreRefused) {
  write();
  patch("tokenizer.ggml.tokens", 8, uint64_t{1} << 40);
  EXPECT_THAT(opening(), fails_with("more than 4,194,304 items"));
  patch("GGUF", 12, UINT64_MAX);
  EXPECT_THAT(opening(), fails_with("more than 4,096 keys"));
  patch("GGUF", 4, UINT64_MAX);
  EXPECT_THAT(opening(), fails_with("more than 65,536 tensors"));
  patch("GGUF", 0, uint32_t{3} << 24);
  EXPECT_THAT(opening(), fails_with("big-endian"));
}

TEST_F(Gguf, WhatItCannotFollowIsRefusedByName) {
  write();
  patch("llama.vocab_", 0, 'x');
  EXPECT_THAT(opening(), fails_with("llama.vocab_xize", "cannot follow"));
  patch("token_embd.weight", 20, uint32_t{99});
  EXPECT_THAT(opening(), fails_with("type number 99"));
}

}  // namespace
}  // namespace bitfold::test
