// The built program, as a script would call it.
#include <cmath>

#include <gmock/gmock.h>
#include <sys/wait.h>

#include "containers/checkpoint.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

struct Call {
  int status;
  std::string out;
  std::string err;
};

class Cli : public testing::Test {
 protected:
  Cli() {
    write_tiny_model(folder / "model");
    write_text(folder / "text.txt", "A few words to score.");
  }

  /// `before` is shell code that runs first.
  Call call(const std::string& arguments, const std::string& before = "true") const {
    const fs::path program = fs::read_symlink("/proc/self/exe").parent_path() / "bitfold";
    const std::string command = "cd '" + folder.path().string() + "' && " + before +
                                " && TMPDIR=. HF_HUB_OFFLINE=1 HF_HOME=hub $BITFOLD_EMULATOR '" +
                                program.string() + "' " + arguments + " >stdout 2>stderr";
    const int status = std::system(command.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, bytes_of(folder / "stdout"),
            bytes_of(folder / "stderr")};
  }

  JsonView json(const std::string& arguments) const {
    const Call result = call(arguments + " --json --quiet");
    EXPECT_EQ(result.status, 0) << arguments;
    EXPECT_EQ(result.err, "");
    return JsonView::parse(result.out, arguments);
  }

  void expect_failure(int status, const std::string& arguments, const std::string& message,
                      const std::string& before = "true") const {
    const Call result = call(arguments, before);
    EXPECT_EQ(result.status, status) << arguments;
    EXPECT_EQ(result.out, "") << arguments;
    EXPECT_THAT(result.err, HasSubstr(message)) << arguments;
  }

  const TempFolder folder;
};

TEST_F(Cli, CompressInspectAndExport) {
  const JsonView written =
      json("compress model small --method quanto:qint8 --exclude '*.q_proj' --exclude '*.k_proj'");
  for (const JsonView& summary : {written, json("inspect small"), json("inspect small/model.safetensors")}) {
    EXPECT_EQ(summary.at("method").string(), "quanto");
    EXPECT_EQ(summary.at("module_count").count(), 10);
    EXPECT_EQ(summary.at("weight_count").count(), 2 * 72 * (40 + 120 + 3 * 136));
    EXPECT_NEAR(summary.at("bits_per_weight").number(), 8.2, 0.05);
    EXPECT_EQ(summary.at("modules").items()[0].at("name").string(), "model.layers.0.self_attn.v_proj");
  }
  EXPECT_TRUE(json("inspect small/quanto_qmap.json").has_null("bits_per_weight"));
  EXPECT_THAT(call("compress model planned --like small --dry-run").out,
              AllOf(HasSubstr("model.layers.*.mlp.up_proj"), HasSubstr("dense embedding")));
  EXPECT_FALSE(fs::exists(folder / "planned"));

  expect_failure(1, "compress model small --method quanto", "--force");
  EXPECT_EQ(json("compress model small --method quanto --force").at("module_count").count(), 14);
  json("export small dense --dtype f16");
  EXPECT_EQ(Checkpoint(folder / "dense").at("model.layers.1.mlp.up_proj.weight").dtype, DType::F16);
  EXPECT_EQ(Checkpoint(folder / "dense").config()->at("dtype").string(), "float16");
}

TEST_F(Cli, RunForwardTokenizeEvalAndBench) {
  const std::string sampled =
      "run model -p Hello -n 30 --temperature 1 --top-k 200 --top-p 0.99 --min-p 0.001 --seed ";
  EXPECT_EQ(call(sampled + "1").out, json(sampled + "1").at("text").string() + "\n");
  EXPECT_NE(call(sampled + "1").out, call(sampled + "2").out);

  write_text(folder / "hi.txt", "hi");
  EXPECT_EQ(call("tokenize model --file hi.txt").out, "256,104,105\n");
  json("forward model -p hi -o a.safetensors --exact");
  json("forward model --tokens 256,104,105 -o b.safetensors --exact --threads 1");
  EXPECT_EQ(Checkpoint(folder / "a.safetensors").at("logits").shape, (Shape{3, 270}));
  EXPECT_TRUE(bytes_of(folder / "a.safetensors") == bytes_of(folder / "b.safetensors"));

  const JsonView scores = json("eval model --text text.txt --reference model --context 8");
  EXPECT_EQ(scores.at("tokens").count(), 21);
  EXPECT_GT(scores.at("perplexity").number(), 100);
  EXPECT_NEAR(scores.at("kl").number(), 0, 1e-9);
  EXPECT_EQ(scores.at("top1_agreement").number(), 1);

  const JsonView speeds = json("bench model --prompt 8 --generate 4 --repeats 2 --isa portable --threads 3");
  for (const char* key : {"prefill_tokens_per_s", "decode_tokens_per_s", "peak_rss_bytes"}) {
    EXPECT_GT(speeds.at(key).number(), 0);
  }
  EXPECT_EQ(speeds.at("isa").string(), "portable");
  EXPECT_EQ(speeds.at("threads").count(), 3);
}

TEST_F(Cli, AManifestCopiedFromAWebPageIsARecipe) {
  json("compress model small --method orbitquant --exclude 'model.layers.1.mlp.up_proj'");
  const std::string barred =
      R"(sed 's/^ *\(.*\)/| \1 | |/; 1a | --- | --- |' small/orbitquant_manifest.json >saved.txt)";
  EXPECT_THAT(call("inspect saved.txt", barred).out,
              AllOf(HasSubstr("13 modules"), HasSubstr("These stay dense: model.embed_tokens")));

  ModelShape shape = tiny_shape();
  shape.bare = true;
  write_tiny_model(folder / "bare", shape);
  EXPECT_EQ(json("compress bare out --like saved.txt --dry-run").at("module_count").count(), 13);
  shape.layers = 1;
  write_tiny_model(folder / "shallow", shape);
  expect_failure(1, "compress shallow out --like saved.txt", "lacks these: model.layers.1.mlp.up_proj");
  expect_failure(1, "compress model out --like saved.txt", "model.layers.0.self_attn.q_proj (8 bits)",
                 R"(sed -i '/"name"/,$ s/"weight_bits": 4/"weight_bits": 8/' saved.txt)");
}

TEST_F(Cli, VerifyListsProblemsAndThenFails) {
  json("compress model small --method orbitquant");
  const JsonView sound = json("verify small --source model");
  EXPECT_TRUE(sound.at("ok").boolean());
  EXPECT_EQ(sound.at("layers").items().size(), 14);

  overwrite_value(folder / "small", "model.norm.weight", 0, NAN);
  overwrite_value(folder / "small", "model.layers.0.mlp.up_proj.row_norms", 0, NAN);
  const Call damaged = call("verify small --json");
  EXPECT_EQ(damaged.status, 1);
  EXPECT_FALSE(JsonView::parse(damaged.out, "").at("ok").boolean());
  EXPECT_EQ(JsonView::parse(damaged.out, "").at("problems").strings().size(), 3);
  EXPECT_THAT(call("verify small").out,
              AllOf(HasSubstr("model.norm.weight"), HasSubstr("row_norms"), HasSubstr("SHA256SUMS")));
  expect_failure(1, "verify small/orbitquant_manifest.json", "bitfold inspect");
}

TEST_F(Cli, CompareTakesOptionsInARowAndKeepsNamesAsText) {
  // The names reach the page as its title, in a failed row's reason, and in the charts.
  ModelShape shape = tiny_shape();
  shape.context = 32;
  write_tiny_model(folder / "<b>&", shape);
  std::vector<TensorSpec> tensors = tensors_of(shape);
  tensors.push_back({"<script>\"x\".weight", DType::BF16, {4, 1}});
  write_random_tensors(folder / "<b>&", tensors);
  const JsonView result = json(
      "compare '<b>&' --text text.txt --html page.html --threads 1 --method orbitquant "
      "--method 'orbitquant:w4a4 --activation-bits=8 --exclude <script>*'");
  const std::vector<JsonView> rows = result.at("rows").items();
  ASSERT_EQ(rows.size(), 3);
  EXPECT_THAT(rows[1].at("error").string(), HasSubstr("<script>"));
  EXPECT_TRUE(rows[1].has_null("kl"));
  EXPECT_GT(rows[2].at("kl").number(), 0);
  const std::string page = bytes_of(folder / "page.html");
  EXPECT_THAT(page, AllOf(HasSubstr("<h1>&#60;b&#62;&#38;"), HasSubstr("&#60;script&#62;&#34;x"),
                          HasSubstr("<polyline")));
  for (const char* markup : {"<b>", "<script", "src=", "href=", "url("})
    EXPECT_THAT(page, Not(HasSubstr(markup)));

  expect_failure(2, "compare model --text text.txt --method 'quanto --L 4'", "not an option of quanto");
  expect_failure(2, "compare model --text text.txt --method 'quanto --weights'", "no value");
  expect_failure(1, "compare model --text text.txt --html text.txt", "which is an input");
}

TEST_F(Cli, HelpAndInfo) {
  const JsonView info = json("info");
  EXPECT_THAT(info.at("isas").strings(), testing::Contains(info.at("isa").string()));
  EXPECT_THAT(info.at("devices").strings(), testing::Contains("cpu"));
  for (const std::string command : {"compress", "inspect", "verify", "compare", "run", "forward", "tokenize",
                                    "eval", "bench", "export", "info"}) {
    EXPECT_THAT(call("--help").out, HasSubstr(command));
    EXPECT_THAT(call(command + " --help").out, HasSubstr("Example:\n  bitfold " + command));
  }
}

TEST_F(Cli, WrongCallsExitWithTwo) {
  expect_failure(2, "", "Usage");
  expect_failure(2, "squash", "squash");
  expect_failure(2, "compress model", "OUT");
  expect_failure(2, "compress model out.gguf --method quanto", "--method gguf");
  expect_failure(2, "compress model out --method qint4", "quanto:qint4");
  expect_failure(2, "compress model out.gguf --size 90", "90MB");
  expect_failure(2, "compress model out --method exl3", "quanto");
  expect_failure(2, "run model -p a --top-p 2", "--top-p 2");
  expect_failure(2, "run model -p a --threads 0", "--threads 0");
  expect_failure(2, "bench model --prompt 0 --generate 0", "nothing to time");
  expect_failure(2, "forward model -o a", "--tokens");
  expect_failure(2, "forward model --tokens 1,x -o a", "'x'");
  expect_failure(2, "export model out --dtype int8", "bf16");
}

TEST_F(Cli, FailuresExitWithOne) {
  expect_failure(1, "inspect nowhere", "no such folder");
  expect_failure(1, "run some/model -p a", "HF_HUB_OFFLINE");
  expect_failure(1, "inspect model/config.json", "not a manifest");
  expect_failure(1, "eval model --text absent.txt", "absent.txt");
  expect_failure(1, "eval model --text text.txt --context 9000", "700");
  expect_failure(1, "forward model --tokens 99999999999 -o a", "out of range");
  expect_failure(1, "forward model --tokens 1 -o model/model.safetensors", "which is an input");
}

TEST_F(Cli, NothingFallsBackFromCudaToTheCpu) {
  expect_failure(2, "bench model --device cuda --exact", "only on the CPU");
  expect_failure(2, "export model on-gpu --device cuda", "only on the CPU");

  // Why there is no GPU depends on the machine and the build.
  const std::string no_gpu = "export CUDA_VISIBLE_DEVICES=";
  const JsonView info = JsonView::parse(call("info --json", no_gpu).out, "info");
  EXPECT_EQ(info.at("devices").items().size(), 1);
  const Call refused = call("bench model --device cuda", no_gpu);
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, AllOf(HasSubstr(info.at("cuda").string()), HasSubstr("--device cpu")));
}

TEST_F(Cli, AFullDiskKeepsWhatWasToBeReplaced) {
  json("compress model out --method quanto");
  const std::string before = bytes_of(folder / "out/model.safetensors");
  expect_failure(1, "compress model out --method quanto --quantize-head --force", "free some space",
                 "ulimit -f 64");
  EXPECT_TRUE(bytes_of(folder / "out/model.safetensors") == before);
  EXPECT_FALSE(fs::exists(folder / ".out.partial"));
}

TEST_F(Cli, TokenizesMessagesInAnyOrdinarySpelling) {
  write_text(folder / "model/chat_template.jinja",
             "{{ messages[0].content }}{{ tools | tojson }}{{ a }}{{ [b] }}\r\n");
  const std::string request =
      "{\"messages\": [{\"role\": \"user\",\r\n\"content\": \"hi\"}], \"tools\": [1]}";
  std::string wide = "\xFF\xFE";
  for (const char c : request) wide += {c, '\0'};
  for (const std::string& spelling : {request, "\xEF\xBB\xBF" + request, wide}) {
    write_text(folder / "m.json", spelling);
    EXPECT_EQ(json("tokenize model --messages m.json --var a=x=y --var b=false").at("text").string(),
              "hi[1]x=y[False]");
  }
  expect_failure(2, "tokenize model --messages m.json --var a", "NAME=VALUE");
  expect_failure(2, "tokenize model --messages m.json --var a=[1", "not valid JSON");
  expect_failure(2, "tokenize model --messages m.json --file text.txt", "exactly one input");
}

TEST_F(Cli, ChatsWithAModelThatWasCompressedAndExported) {
  expect_failure(1, "chat model </dev/null", "no chat template");
  write_text(folder / "model/chat_template.jinja", "{{ messages | map(attribute='content') | join }}");
  json("compress model small --method quanto");
  json("export small dense");
  write_text(folder / "lines.txt", "\xEF\xBB\xBFone\\\r\ntwo\r\n\r\n/clear\nfour\n/exit\nunread\n");
  for (const std::string model : {"small", "dense"}) {
    const Call result = call("chat " + model + " --system S -n 2 --json <lines.txt");
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.out, testing::MatchesRegex(
                                "[^\n]*\"prompt_tokens\":8,[^\n]*\n[^\n]*\"prompt_tokens\":5,[^\n]*\n"));
  }
}

TEST_F(Cli, ChatSpellsOutControlCharacters) {
  write_text(folder / "model/chat_template.jinja", "{{ messages[-1].content }}");
  write_text(folder / "lines.txt", "a\nb\nc\nd\n");
  const std::string shown = call("chat model -n 100 --temperature 50 --seed 1 <lines.txt").out;
  EXPECT_THAT(shown, HasSubstr("\\x1"));
  EXPECT_THAT(shown, Not(testing::ContainsRegex("[\x01-\x08\x0B-\x1F\x7F]")));
}

}  // namespace
}  // namespace bitfold::test
