#include "hub/hub.h"

#include <future>

#include <pwd.h>
#include <sys/stat.h>

#include "hub/hub_fixture.h"

namespace bitfold::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::UnorderedElementsAre;

TEST(HubName, TakesOnlyWhatTheHubCouldName) {
  EXPECT_EQ(HubName::parse("Org_1/Model-0.5B")->revision, "main");
  EXPECT_EQ(HubName::parse("org/model@refs/pr/1")->repository, "org/model");
  EXPECT_EQ(HubName::parse("org/model@refs/pr/1")->revision, "refs/pr/1");
  EXPECT_EQ(HubName::parse("gpt2")->repository, "gpt2");
  EXPECT_EQ(HubName::parse("org/model/a/b@v1")->repository, "org/model");
  EXPECT_EQ(HubName::parse("org/model/a/b@v1")->subfolder, "a/b");
  for (const char* text : {"", "a/b/../c", "a/b/", "./model", "../model", "/model", "org/", "~/model",
                           "my org/model", "a--b/c", "org/model@", "org/model@../../x", "org/model@/x"}) {
    EXPECT_FALSE(HubName::parse(text)) << text;
  }
}

TEST(HubSettings, FollowTheEnvironment) {
  const TempFolder home;
  Environment environment;
  for (const char* name : {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN",
                           "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT", "SSL_CERT_FILE",
                           "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
    environment.set(name, std::nullopt);
  }
  const auto with = [&](const char* name, const std::string& value) {
    environment.set(name, value);
    return HubSettings::from_environment();
  };
  EXPECT_EQ(with("HOME", home.path()).cache, home / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", home / "xdg").cache, home / "xdg/huggingface/hub");
  environment.set("DISK", "/data");
  EXPECT_EQ(with("HF_HOME", "$DISK/${DISK}x/$NO_SUCH/${NO_SUCH}/$/${DISK").cache,
            "/data//datax/$NO_SUCH/${NO_SUCH}/$/${DISK/hub");
  EXPECT_EQ(with("HF_HOME", "~root/hf").cache, fs::path(getpwnam("root")->pw_dir) / "hf/hub");
  EXPECT_EQ(with("HF_HOME", "~no-such-user").cache, "~no-such-user/hub");
  EXPECT_EQ(with("HF_HOME", "~/hf").cache, home / "hf/hub");
  EXPECT_EQ(with("HF_HUB_CACHE", home / "models").cache, home / "models");
  write_text(home / "hf/token", "saved\n");
  EXPECT_EQ(with("HF_TOKEN", "").token, "saved");
  EXPECT_EQ(with("HF_TOKEN", "given").token, "given");
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token, "");
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0").token, "given");
  EXPECT_EQ(with("HF_ENDPOINT", "https://mirror.example/").endpoint, "https://mirror.example");
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "True").offline);
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_EQ(with("REQUESTS_CA_BUNDLE", "ca.pem").ca_file, "ca.pem");
  EXPECT_THAT([&] { with("HF_TOKEN", "secret\r\nHost: x"); },
              testing::AllOf(fails_with("HF_TOKEN"), testing::Not(fails_with("secret"))));
}

TEST_F(Hub, WritesTheStandardLayoutAndReusesIt) {
  hub.files["read mé #1.md"] = "";
  const fs::path folder = fetch();
  EXPECT_EQ(folder, repository / "snapshots" / hub.commit);
  EXPECT_EQ(contents(repository / "refs/main"), hub.commit);
  EXPECT_EQ(contents(folder / kWeights), weights);
  EXPECT_EQ(fs::read_symlink(folder / kWeights), "../../blobs/" + sha256(weights));
  // What `git hash-object` gives for an empty file.
  EXPECT_EQ(fs::read_symlink(folder / "read mé #1.md"),
            "../../blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
  EXPECT_TRUE(fs::exists(cache / ".locks/models--org--model" / (sha256(weights) + ".lock")));

  EXPECT_EQ(fetch(Need::Weights, "org/model@refs/pr/1"), folder);
  EXPECT_EQ(contents(repository / "refs/refs/pr/1"), hub.commit);
  hub.commit = std::string(40, 'd');
  hub.files["config.json"] = "{ }";
  EXPECT_EQ(contents(fetch() / "config.json"), "{ }");
  EXPECT_EQ(contents(repository / "refs/main"), hub.commit);
  EXPECT_THAT(hub.server.requests(kWeights), SizeIs(1));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Hub, FetchesOnlyWhatIsNeeded) {
  shard();
  for (const char* path : {"consolidated.safetensors", "pytorch_model.bin", "q4.gguf", "onnx/config.json",
                           "logo.png", "codebooks.safetensors", "benchmark/summary.json", "LICENSE"}) {
    hub.files[path] = path;
  }
  hub.files["SHA256SUMS"] = "00  benchmark/summary.json\r\n00 *pytorch_model.bin\n00  ../outside\n";
  EXPECT_THAT(files_in(fetch(Need::SideFiles)),
              UnorderedElementsAre("config.json", "tokenizer.json", kIndex, "LICENSE", "SHA256SUMS"));
  const fs::path folder = fetch();
  EXPECT_THAT(files_in(folder), UnorderedElementsAre("config.json", "tokenizer.json", kIndex, "LICENSE",
                                                     "SHA256SUMS", "a.safetensors", "b.safetensors",
                                                     "codebooks.safetensors", "benchmark/summary.json"));
  EXPECT_EQ(contents(folder / "benchmark/summary.json"), "benchmark/summary.json");
}

TEST_F(Hub, FetchesChatTemplates) {
  hub.files = {{"chat_template.jinja", "a"}, {"additional_chat_templates/tool_use.jinja", "b"}};
  EXPECT_THAT(files_in(fetch(Need::SideFiles)),
              UnorderedElementsAre("chat_template.jinja", "additional_chat_templates/tool_use.jinja"));
}

TEST_F(Hub, FetchesThePoolingConfigOfAnEmbeddingModel) {
  hub.files["1_Pooling/config.json"] = "{}";
  EXPECT_EQ(contents(fetch() / "1_Pooling/config.json"), "{}");
}

TEST_F(Hub, TakesWeightsUnderAnyNameButOnlyAsSafetensors) {
  hub.files = {{"config.json", "{}"}, {"pytorch_model.bin", "pickle"}};
  EXPECT_THAT(fetching(), fails_with("org/model", "no safetensors", "pytorch_model.bin"));
  EXPECT_THAT(files_in(fetch(Need::SideFiles)), ElementsAre("config.json"));
  hub.commit = std::string(40, 'd');
  hub.files["consolidated.safetensors"] = weights;
  EXPECT_THAT(files_in(fetch()), UnorderedElementsAre("config.json", "consolidated.safetensors"));
}

TEST_F(Hub, ResumesForAsLongAsBytesArrive) {
  tamper_with(kWeights, [](Reply& reply) { reply.cut_after = 30'000; });
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_THAT(ranges_asked(kWeights), ElementsAre("", "30000-99999", "60000-99999", "90000-99999"));
}

TEST_F(Hub, ResumesAfterAStall) {
  settings.stall_limit = std::chrono::seconds(1);
  tamper_with(kWeights, [](Reply& reply) {
    reply.stall = reply.status == 200;
    if (reply.stall) reply.cut_after = 10;
  });
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_THAT(ranges_asked(kWeights), Contains("10-99999"));
}

TEST_F(Hub, ProgressCountsBytesAndCanCancel) {
  struct Canceller : Reporter {
    void on_progress(const ProgressUpdate& update) override {
      if (update.done == 500 && update.total == 100'000) throw Error(update.activity, "cancelled", "rerun");
    }
  } canceller;
  answer(kWeights, {.body = weights, .cut_after = 500, .stall = true});
  EXPECT_THAT([&] { fetch_from_hub({"org/model"}, Need::Weights, canceller, settings); },
              fails_with("downloading org/model: cancelled"));
  EXPECT_EQ(contents(partial), weights.substr(0, 500));
}

TEST_F(Hub, ResumesInALaterRunEvenIfTheServerIgnoresRanges) {
  answer(kWeights, {.body = weights, .cut_after = 40'000});
  EXPECT_THAT(fetching(), fails_with(kWeights, "connection", "resume"));
  EXPECT_EQ(contents(partial), weights.substr(0, 40'000));
  EXPECT_FALSE(fs::exists(repository / "snapshots" / hub.commit / kWeights));
  answer(kWeights, {.body = weights});
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_EQ(ranges_asked(kWeights).back(), "40000-99999");
}

TEST_F(Hub, SurvivesAnyMixOfFaults) {
  shard();
  settings.attempts = 100;
  std::mt19937 random(1);
  hub.tamper([&](const Request& request, Reply& reply) {
    if (random() % 3 == 0 && contains(request.target, "/a.safetensors")) reply = {.body = weights};
    if (random() % 2 == 0) reply.cut_after = random() % reply.body.size();
    if (random() % 4 == 0) reply = {std::array{0, 429, 500, 503}[random() % 4], "an error page"};
  });
  for (int round = 0; round < 20; ++round) {
    fs::remove_all(repository);
    const fs::path folder = fetch();
    for (const auto& [path, bytes] : hub.files) ASSERT_EQ(contents(folder / path), bytes) << path;
  }
}

TEST_F(Hub, GivesUpOnAFailingServer) {
  answer(kWeights, {503, "busy", {{"Retry-After", "9999999999999999"}}});
  EXPECT_THAT(fetching(), fails_with(kWeights, "503", "try again"));
  EXPECT_THAT(hub.server.requests(kWeights), SizeIs(settings.attempts));
  answer("/api/", {302, "", {{"Location", "/api/again"}}});
  EXPECT_THAT(fetching(), fails_with("too many redirects"));
  answer("/api/", {.body = "<html>Sign in</html>"});
  EXPECT_THAT(fetching(), fails_with("web page"));
}

TEST_F(Hub, KeepsNothingWithAWrongHash) {
  for (const char* name : {"config.json", kWeights}) {
    tamper_with(name, [](Reply& reply) { reply.body.back() ^= 2; });
    EXPECT_THAT(fetching(), fails_with(name, "hash"));
    EXPECT_FALSE(fs::exists(repository / "snapshots" / hub.commit / name));
  }
  EXPECT_THAT(files_in(repository / "blobs"), UnorderedElementsAre(git_sha1("{}"), git_sha1("[]")));
}

TEST_F(Hub, StartsAgainIfTheEarlierPartWasDamaged) {
  write_text(partial, "damaged");
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_THAT(ranges_asked(kWeights), ElementsAre("7-99999", ""));
}

TEST_F(Hub, ChecksFreeSpaceFirst) {
  answer("/tree/", {.body = fmt::format(R"([{{"type": "file", "path": "{}", "oid": "{}", "size": {}}}])",
                                        kWeights, git_sha1(""), fs::space(cache.path()).capacity + 1)});
  EXPECT_THAT(fetching(), fails_with("free", "HF_HOME"));
  EXPECT_THAT(hub.server.requests("/resolve/"), IsEmpty());
}

TEST_F(Hub, WaitsForWhoeverHoldsTheLock) {
  fetch(Need::SideFiles);
  std::optional<File> lock(std::in_place, cache / ".locks/models--org--model" / (sha256(weights) + ".lock"),
                           File::Mode::Write);
  ASSERT_TRUE(lock->try_lock());
  on_warning = [&] {
    write_text(repository / "blobs" / sha256(weights), weights);
    lock.reset();
  };
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("waiting")));
  EXPECT_THAT(hub.server.requests(kWeights), IsEmpty());
}

TEST_F(Hub, SimultaneousFetchesShareOneDownload) {
  std::array<std::future<fs::path>, 4> runs;
  for (auto& run : runs) {
    run = std::async(std::launch::async, [&] {
      return fetch_from_hub({"org/model"}, Need::Weights, Reporter::silent(), settings);
    });
  }
  for (auto& run : runs) EXPECT_EQ(contents(run.get() / kWeights), weights);
  EXPECT_THAT(hub.server.requests("/resolve/"), SizeIs(hub.files.size()));
}

TEST_F(Hub, ExplainsEachRefusal) {
  EXPECT_THAT(fetching(Need::Weights, "models/foo"),
              fails_with("models/foo", "folder", "private", "HF_TOKEN"));
  EXPECT_THAT(fetching(Need::Weights, "org/model@v9"), fails_with("no revision \"v9\""));
  answer("v9", {404});
  EXPECT_THAT(fetching(Need::Weights, "org/model@v9"), fails_with("no revision \"v9\""));
  hub.tamper([](const Request& request, Reply& reply) {
    if (contains(request.target, "/resolve/")) reply = {401, "", {{"X-Error-Code", "GatedRepo"}}};
    if (!contains(request.target, "/tree/")) return;
    reply = {.body = R"([{"type": "file", "path": "a", "oid": "", "lfs": {"oid": "****", "size": 1}}])"};
  });
  EXPECT_THAT(fetching(), fails_with("gated"));
  answer("/resolve/", {401, "", {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_THAT(fetching(), fails_with("gated", "https://huggingface.co/org/model", "HF_TOKEN"));

  settings.token = "hf_secret";
  const auto refusal = [](const char* part) {
    return testing::AllOf(fails_with(part), testing::Not(fails_with("hf_secret")));
  };
  EXPECT_THAT(fetching(Need::Weights, "org/other"), refusal("that your token can read"));
  answer("/resolve/", {403, "hf_secret", {{"X-Error-Code", "GatedRepo"}, {"X-Error-Message", "hf_secret"}}});
  EXPECT_THAT(fetching(), refusal("your token has no access"));
  answer("/api/", {401});
  EXPECT_THAT(fetching(), refusal("rejected your token"));
  answer("/api/", {403});
  EXPECT_THAT(fetching(), refusal("denies access"));
}

TEST_F(Hub, SendsTheTokenOnlyToTheEndpoint) {
  settings.token = "hf_secret";
  const LoopbackServer storage([&](const Request& request) {
    if (request.target == "/page") return Reply{.body = "[" + FakeHub::entry(kWeights, weights) + "]"};
    Reply reply = FakeHub::serve_file(weights, request);
    reply.cut_after = 60'000;
    return reply;
  });
  hub.tamper([&](const Request& request, Reply& reply) {
    if (contains(request.target, "/tree/")) {
      reply.headers["Link"] = "<" + storage.url() + "/page>; rel=\"next\"";
    }
    if (contains(request.target, kWeights)) reply = {307, "moved", {{"Location", "/renamed"}}};
    if (request.target == "/renamed") reply = {302, "moved", {{"Location", storage.url() + "/blob"}}};
  });
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_THAT(hub.server.requests(), Each(Field(&Request::authorization, "Bearer hf_secret")));
  EXPECT_THAT(storage.requests(), testing::AllOf(SizeIs(3), Each(Field(&Request::authorization, ""))));
}

TEST_F(Hub, DoesNotFollowARedirectToALocalFile) {
  write_text(cache / "local", weights);
  answer(kWeights, {302, "", {{"Location", "file://" + url_escape((cache / "local").string(), "/")}}});
  EXPECT_THAT(fetching(), fails_with(kWeights, "\"file\""));
}

TEST_F(Hub, NamesFromTheServerStayInTheirFolder) {
  settings.cache = cache / "a/b/c";
  for (const std::string& path : {std::string("../../x.json"), std::string("a/../../x.json"),
                                  std::string("x\\u0000.json"), (cache / "x.json").string()}) {
    answer("/tree/", {.body = "[" + FakeHub::entry(path, "") + "]"});
    EXPECT_THAT(fetching(), fails_with("leave the model's folder")) << path;
  }
  answer("/tree/", {.body = R"([{"type": "file", "path": "config.json", "oid": "../../x", "size": 0}])"});
  EXPECT_THAT(fetching(), fails_with("no valid hash"));
  answer("/revision/", {.body = R"({"sha": "../../x"})"});
  EXPECT_THAT(fetching(), fails_with("not a commit hash"));
  EXPECT_THAT([&] { fetch_from_hub({"org/model", "../../x"}, Need::Weights, *this, settings); },
              fails_with<UsageError>("not a Hub name"));
  EXPECT_THAT(files_in(cache.path()), IsEmpty());

  behave();
  shard();
  hub.files[kIndex] = R"({"weight_map": {"x": "../x.safetensors"}})";
  EXPECT_THAT(fetching(), fails_with(kIndex, "outside the folder"));
}

TEST_F(Hub, OfflineUsesOnlyAWholeSnapshot) {
  shard();
  const auto offline = [&](Need need) {
    return [=, this] {
      HubSettings unplugged = settings;
      unplugged.offline = true;
      return fetch_from_hub({"org/model"}, need, *this, unplugged);
    };
  };
  EXPECT_THAT(offline(Need::SideFiles), fails_with("no such folder or file", "HF_HUB_OFFLINE"));
  const fs::path snapshot = fetch(Need::SideFiles);
  EXPECT_EQ(offline(Need::SideFiles)(), snapshot);
  EXPECT_THAT(offline(Need::Headers), fails_with("lacks a.safetensors, b.safetensors"));
  const fs::path hollow = fetch(Need::Headers);
  EXPECT_EQ(offline(Need::Headers)(), hollow);
  EXPECT_THAT(offline(Need::Weights), fails_with("lacks a.safetensors, b.safetensors"));
  fetch();
  const size_t requests = hub.server.requests().size();
  EXPECT_EQ(offline(Need::Weights)(), snapshot);
  EXPECT_THAT(warnings, IsEmpty());

  fs::remove(snapshot / "tokenizer.json");
  EXPECT_EQ(offline(Need::Weights)(), snapshot);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("lacks tokenizer.json")));

  fs::remove_all(repository / "bitfold-trees");  // as transformers leaves a cache
  EXPECT_EQ(offline(Need::Weights)(), snapshot);
  fs::remove(snapshot / "b.safetensors");
  EXPECT_THAT(offline(Need::Weights), fails_with("b.safetensors"));
  fs::remove(snapshot / kIndex);
  EXPECT_THAT(offline(Need::Weights), fails_with("lacks the weights"));
  EXPECT_THAT(hub.server.requests(), SizeIs(requests));
}

TEST_F(Hub, FallsBackOnTheCacheWhenTheHubIsUnreachable) {
  fetch(Need::SideFiles);
  answer("", {0});
  EXPECT_THAT(fetching(), fails_with("connection to the Hub failed"));
  behave();
  const fs::path whole = fetch();
  hub.commit = std::string(40, 'd');
  EXPECT_NE(fetch(Need::SideFiles), whole);

  answer("", {0});
  const size_t requests = hub.server.requests().size();
  EXPECT_EQ(fetch(), whole);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("comes from the cache")));
  EXPECT_THAT(hub.server.requests(), SizeIs(requests + 1));
}

TEST_F(Hub, HeadersComeWithoutTheWeights) {
  shard();
  answer("/a.safetensors", {.body = weights});  // this one ignores the range
  const fs::path folder = fetch(Need::Headers);
  EXPECT_EQ(folder, repository / "bitfold-headers" / hub.commit);
  EXPECT_EQ(contents(folder / "config.json"), "{}");
  EXPECT_EQ(contents(folder / "a.safetensors"), weights.substr(0, 100) + std::string(99'900, '\0'));
  struct stat hollow{};
  ASSERT_EQ(stat((folder / "a.safetensors").c_str(), &hollow), 0);
  EXPECT_LT(hollow.st_blocks * 512, hollow.st_size) << "the missing weights should take no disk";
  EXPECT_EQ(contents(folder / "b.safetensors"), safetensors(70'000, 0) + std::string(30'000, '\0'));
  EXPECT_THAT(files_in(repository / "snapshots" / hub.commit),
              UnorderedElementsAre("config.json", "tokenizer.json", kIndex));
  EXPECT_EQ(fetch(Need::Headers), folder);
  EXPECT_THAT(ranges_asked("/b.safetensors"), ElementsAre("0-65535", "65536-70007"));

  const fs::path whole = fetch();
  EXPECT_EQ(contents(whole / "a.safetensors"), weights);
  EXPECT_EQ(fetch(Need::Headers), whole);
}

TEST_F(Hub, RefusesAHeaderThatDoesNotFit) {
  for (const std::string& bytes : {std::string(), std::string(100, '\xFF'), weights.substr(0, 99)}) {
    fs::remove_all(repository);
    hub.files[kWeights] = bytes;
    EXPECT_THAT(fetching(Need::Headers), fails_with(kWeights, "safetensors header"));
  }
}

}  // namespace
}  // namespace bitfold::test
