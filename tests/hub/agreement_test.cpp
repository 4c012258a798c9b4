// What huggingface_hub and transformers cope with: mirrors, refusals, shared caches and odd layouts.
#include "hub/hub_fixture.h"

namespace bitfold::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::UnorderedElementsAre;

/// Has a model's info and its files, and no tree.
struct HubMirror : Hub {
  HubMirror() {
    also("", [](const Request&, Reply&) {});
  }

  void also(const std::string& part, const std::function<void(const Request&, Reply&)>& change) {
    hub.tamper([=](const Request& request, Reply& reply) {
      if (contains(request.target, part)) change(request, reply);
      if (contains(request.target, "/tree/")) reply = {404};
    });
  }
};

/// Takes away the right to write in a folder, and root's power to do so anyway.
class ReadOnly {
 public:
  explicit ReadOnly(fs::path folder) : folder_(std::move(folder)) {
    constexpr uid_t kNobody = 65534;
    allow(fs::perms{0555});
    if (user_ == 0) {
      EXPECT_EQ(seteuid(kNobody), 0);
    }
  }
  ~ReadOnly() {
    EXPECT_EQ(seteuid(user_), 0);
    allow(fs::perms{0755});
  }

 private:
  void allow(fs::perms rights) const {
    fs::permissions(folder_, rights);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_))
      fs::permissions(entry, rights);
  }

  fs::path folder_;
  uid_t user_ = geteuid();
};

TEST_F(HubMirror, GivesTheSameCacheAndIsAskedOnlyAboutWhatIsMissing) {
  hub.files["pytorch_model.bin"] = "pickle";
  const fs::path folder = fetch();
  EXPECT_THAT(files_in(folder), UnorderedElementsAre("config.json", "tokenizer.json", kWeights));
  EXPECT_EQ(contents(folder / kWeights), weights);
  EXPECT_EQ(fs::read_symlink(folder / kWeights), "../../blobs/" + sha256(weights));
  EXPECT_EQ(fs::read_symlink(folder / "config.json"), "../../blobs/" + git_sha1("{}"));
  EXPECT_THAT(hub.server.requests("pytorch_model.bin"), IsEmpty());

  const size_t requests = hub.server.requests().size();
  EXPECT_EQ(fetch(), folder);
  settings.offline = true;
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT(hub.server.requests(), SizeIs(requests + 1));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(HubMirror, ServesHeadersAndAPinnedCommit) {
  shard();
  const std::string pinned = "org/model@" + hub.commit;
  EXPECT_EQ(contents(fetch(Need::Headers, pinned) / "a.safetensors"),
            weights.substr(0, 100) + std::string(99'900, '\0'));
  EXPECT_EQ(contents(fetch(Need::Weights, pinned) / "a.safetensors"), weights);
}

TEST_F(HubMirror, TakesTheHashAndSizeFromARedirect) {
  const LoopbackServer storage(
      [&](const Request&) { return Reply{200, weights, {{"ETag", sha256("other")}}}; });
  for (const bool states_size : {true, false}) {
    fs::remove_all(repository);
    also(kWeights, [&, states_size](const Request&, Reply& reply) {
      reply = {
          302, "moved", {{"Location", storage.url() + "/blob"}, {"X-Linked-ETag", reply.headers["ETag"]}}};
      if (states_size) reply.headers["X-Linked-Size"] = std::to_string(weights.size());
    });
    EXPECT_EQ(fs::read_symlink(fetch() / kWeights), "../../blobs/" + sha256(weights));
  }
}

TEST_F(HubMirror, ChecksATagThatIsAHashAndTakesAnyOtherThatIsSafe) {
  also(kWeights, [](const Request&, Reply& reply) { reply.body.back() ^= 2; });
  EXPECT_THAT(fetching(), fails_with(kWeights, "does not match"));
  also(kWeights, [](const Request&, Reply& reply) { reply.headers["ETag"] = "\"../x\""; });
  EXPECT_THAT(fetching(), fails_with(kWeights, "no valid hash"));
  also(kWeights, [](const Request&, Reply& reply) { reply.headers["ETag"] = "W/\"5f3a-186a0\""; });
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  EXPECT_EQ(contents(repository / "blobs/5f3a-186a0"), weights);
}

TEST_F(HubMirror, LeavesOutWhatProvesTooLargeOrAbsent) {
  hub.files["optimizer.safetensors"] = "";
  hub.files["README.md"] = "";
  also("/resolve/", [](const Request& request, Reply& reply) {
    if (contains(request.target, "optimizer")) reply.headers["X-Linked-Size"] = "900000000";
    if (contains(request.target, "README")) reply = {404};
  });
  EXPECT_THAT(files_in(fetch()), UnorderedElementsAre("config.json", "tokenizer.json", kWeights));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("README.md")));
}

TEST_F(Hub, ACachedModelOutlivesTheAccessToIt) {
  const fs::path folder = fetch();
  for (const int status : {401, 403, 404}) {
    warnings.clear();
    answer("", {status});
    EXPECT_EQ(fetch(), folder);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("comes from the cache")));
  }
  answer("", {404, "", {{"X-Error-Code", "RevisionNotFound"}}});
  EXPECT_THAT(fetching(), fails_with("no revision"));

  // Anyone may read a gated model's info.
  hub.commit = std::string(40, 'd');
  hub.files["config.json"] = "{ }";
  answer("/resolve/", {403, "", {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT(warnings.back(), HasSubstr("gated"));
}

TEST_F(Hub, AReadOnlyCacheServesWhatItHas) {
  hub.files["README.md"] = "card";
  const fs::path folder = fetch();
  fs::remove_all(repository / "bitfold-trees");
  fs::remove_all(cache / ".locks");
  {
    const ReadOnly read_only(cache.path());
    EXPECT_EQ(fetch(), folder);
    EXPECT_EQ(fetch(Need::Headers), folder);
    EXPECT_EQ(fetch(Need::Weights, "org/model@refs/pr/1"), folder);
    EXPECT_THAT(warnings, IsEmpty());
  }
  fs::remove(folder / "README.md");
  const ReadOnly read_only(cache.path());
  EXPECT_EQ(fetch(), folder);
  hub.commit = std::string(40, 'd');
  EXPECT_EQ(fetch(), folder);
  EXPECT_THAT(warnings.back(), HasSubstr("read-only"));
  hub.model = "org/other";
  EXPECT_THAT(fetching(Need::Weights, "org/other"), fails_with("read-only", "HF_HOME"));
}

TEST_F(Hub, ReadsTheListingOfHuggingFaceHubAndWritesNone) {
  fetch(Need::SideFiles);
  EXPECT_FALSE(fs::exists(repository / "trees"));
  fs::remove_all(repository);
  write_text(
      repository / "trees" / (hub.commit + ".json"),
      fmt::format(
          R"({{"format_version": 1, "files": {{"{}": {{"size": {}, "blob_id": "{}", "lfs_sha256": "{}"}}}}}})",
          kWeights, weights.size(), git_sha1("pointer"), sha256(weights)));
  EXPECT_THAT(files_in(fetch()), ElementsAre(kWeights));
}

TEST_F(Hub, PausesUntilTheRateLimitEnds) {
  settings.longest_pause = HubSettings().longest_pause;
  on_warning = [] { throw Error("the user", "will not wait", "rerun"); };
  for (const char* part : {"/revision/", "/tree/", kWeights}) {
    answer(part, {429, "", {{"RateLimit", R"("api"; r=0; t=199)"}, {"Retry-After", "5"}}});
    EXPECT_THAT(fetching(), fails_with("will not wait"));
    EXPECT_THAT(warnings.back(), HasSubstr("3 min 20 s"));
  }
  answer(kWeights, {429, "", {{"RateLimit", R"("resolvers";r=7;t=199)"}, {"Retry-After", "70"}}});
  EXPECT_THAT(fetching(), fails_with("will not wait"));
  EXPECT_THAT(warnings.back(), HasSubstr("1 min 10 s"));
  settings.attempts = 1;
  EXPECT_THAT(fetching(), fails_with("429", "wait 1 min 10 s"));
}

TEST_F(Hub, QuotesTheHubsOwnReason) {
  for (const int status : {400, 401, 403, 503}) {
    answer("", {status, "", {{"X-Error-Message", "Enable gated repositories in your token"}}});
    EXPECT_THAT(fetching(), fails_with("Enable gated repositories in your token")) << status;
  }
  answer("", {403, "", {{"X-Error-Message", "Access to this resource is disabled."}}});
  EXPECT_THAT(fetching(), testing::AllOf(fails_with("has disabled the model"), Not(fails_with("spelling"))));
  settings.withholds_token = true;
  answer("", {401});
  EXPECT_THAT(fetching(), fails_with("unset HF_HUB_DISABLE_IMPLICIT_TOKEN"));
}

TEST_F(Hub, FollowsANameWithNoOwner) {
  hub.tamper([](const Request& request, Reply& reply) {
    std::string target = request.target;
    const size_t name = target.find("/gpt2/");
    if (name != target.npos) reply = {307, "", {{"Location", target.replace(name, 5, "/org/model")}}};
  });
  EXPECT_EQ(fetch(Need::Weights, "gpt2"), cache / "models--gpt2/snapshots" / hub.commit);
  answer("", {0});
  EXPECT_THAT(fetching(Need::Weights, "my-modle"), fails_with("my-modle: there is no such folder or file"));
}

TEST_F(Hub, TakesAModelFromASubfolder) {
  hub.files = {{"README.md", ""},
               {"small/config.json", "{}"},
               {"small/model.safetensors", weights},
               {"large/model.safetensors", "large"}};
  EXPECT_THAT(fetching(), fails_with("name one: org/model/large, org/model/small"));
  EXPECT_THAT(fetching(Need::SideFiles, "org/model/medium"),
              fails_with("org/model/medium", "none of a model's files"));
  EXPECT_THAT(files_in(fetch(Need::Headers, "org/model/small")),
              UnorderedElementsAre("config.json", kWeights));
  const fs::path folder = fetch(Need::Weights, "org/model/small");
  EXPECT_EQ(folder, repository / "snapshots" / hub.commit / "small");
  EXPECT_EQ(contents(folder / kWeights), weights);
  EXPECT_THAT(hub.server.requests("/large/"), IsEmpty());
  settings.offline = true;
  EXPECT_EQ(fetch(Need::Weights, "org/model/small"), folder);
}

TEST_F(Hub, FollowsTheConfigToAnIndexAndShardsInSubfolders) {
  hub.files["config.json"] = R"({"transformers_weights": "hf/model.safetensors.index.json"})";
  hub.files["hf/model.safetensors.index.json"] = R"({"weight_map": {"x": "shards/a.safetensors"}})";
  hub.files["shards/a.safetensors"] = weights;
  EXPECT_EQ(fs::file_size(fetch(Need::Headers) / "shards/a.safetensors"), weights.size());
  EXPECT_EQ(contents(fetch() / "shards/a.safetensors"), weights);
}

TEST_F(Hub, IgnoresAStaleIndexBesideTheWeights) {
  hub.files[kIndex] = R"({"weight_map": {"x": "model-00001-of-00002.safetensors"}})";
  EXPECT_EQ(contents(fetch() / kWeights), weights);
  hub.commit = std::string(40, 'd');
  hub.files.erase(kWeights);
  EXPECT_THAT(fetching(), fails_with("model-00001-of-00002.safetensors"));
}

TEST_F(Hub, RefusesAnAdapterBeforeFetchingWeights) {
  hub.files["adapter_config.json"] = "{}";
  hub.files["adapter_model.safetensors"] = "adapter";
  EXPECT_THAT(fetching(), fails_with("org/model", "merge"));
  EXPECT_THAT(hub.server.requests(".safetensors"), IsEmpty());
}

TEST_F(Hub, FetchesModulesTokenizersAndLicences) {
  const std::vector<std::string> wanted = {"2_Dense/config.json",
                                           "2_Dense/model.safetensors",
                                           "3_Dense/pytorch_model.bin",
                                           "projection/model.safetensors",
                                           "source.spm",
                                           "Licence",
                                           "NOTICE",
                                           "quantization_map.json"};
  hub.files["modules.json"] = R"([{"path": ""}, {"path": "projection"}])";
  for (const std::string& path : wanted) hub.files[path] = "{}";
  std::vector<std::string> expected;
  expected.reserve(hub.files.size());
  for (const auto& [path, bytes] : hub.files) expected.push_back(path);
  for (const char* path : {"2_Dense/pytorch_model.bin", "checkpoint-5/model.safetensors"})
    hub.files[path] = path;
  EXPECT_THAT(files_in(fetch()), testing::UnorderedElementsAreArray(expected));
}

}  // namespace
}  // namespace bitfold::test
