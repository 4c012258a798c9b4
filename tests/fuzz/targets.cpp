#include "fuzz/targets.h"

#include <cstring>
#include <set>

#include "bitfold/error.h"
#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/verify/verify.h"
#include "support/models.h"
#include "support/temp_folder.h"
#include "text/jinja/template.h"
#include "text/tokenizer.h"

namespace bitfold::fuzz {
namespace {

bool check(FunctionRef<void()> step) {
  try {
    step();
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Not `write_text`, which waits for the disk.
void overwrite(const fs::path& path, std::string_view bytes) {
  File(path, File::Mode::Overwrite).write_at(0, std::as_bytes(std::span(bytes)));
}

/// An input's first byte picks one of some sound files, and the rest takes its place for one run.
class FileTarget : public Target {
 public:
  std::vector<std::string> seeds() const override {
    std::vector<std::string> inputs;
    inputs.reserve(files_.size());
    for (const SoundFile& file : files_) inputs.push_back(static_cast<char>(inputs.size()) + file.text);
    return inputs;
  }

  bool run(std::string_view input) override {
    if (input.empty()) return false;
    const SoundFile& file = files_[static_cast<uint8_t>(input[0]) % files_.size()];
    file.write(input.substr(1));
    const bool accepted = use(file.path);
    file.write(file.text);
    return accepted;
  }

  size_t json_offset() const override { return 1; }

 protected:
  void add_whole(const fs::path& path) { files_.push_back({path, test::bytes_of(path)}); }

  /// The header's length and the data are kept right.
  void add_header(const fs::path& path) {
    const std::string bytes = test::bytes_of(path);
    uint64_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof length);
    files_.push_back({path, bytes.substr(sizeof length, length), bytes.substr(sizeof length + length)});
  }

  virtual bool use(const fs::path& file) = 0;

  test::TempFolder folder;

 private:
  struct SoundFile {
    void write(std::string_view new_text) const {
      if (!data) return overwrite(path, new_text);
      const uint64_t length = new_text.size();
      overwrite(path,
                std::string(reinterpret_cast<const char*>(&length), sizeof length).append(new_text) + *data);
    }

    fs::path path;
    std::string text;
    std::optional<std::string> data;
  };

  std::vector<SoundFile> files_;
};

struct Variant {
  std::string method;
  Options options;
};

/// Between them, they write every kind of tensor and manifest.
const std::vector<Variant>& variants() {
  static const std::vector<Variant> all = {{"quanto", {{"--activations", "qint8"}}},
                                           {"quanto:qint4", {}},
                                           {"orbitquant", {{"--modules-to-use-adaln", "up_proj"}}},
                                           {"orbitquant:w2a4", {{"--layout", "artifact"}}},
                                           {"slidesparse", {}},
                                           {"slidesparse:2:4", {{"--compress", ""}}},
                                           {"slidesparse:2:2", {{"--bitnet", ""}}},
                                           {"compressed-tensors", {}},
                                           {"compressed-tensors:fp8", {}},
                                           {"vptq:v4-k16-16", {}},
                                           {"vptq:v4-k16-0", {{"--group-num", "2"}, {"--npercent", "10"}}}};
  return all;
}

class CheckpointTarget final : public FileTarget {
 public:
  explicit CheckpointTarget(const std::string& name) {
    test::write_tiny_model(source_, {"qwen2", 1, 16, 32, 2, 1, 8, 260, true, 64});
    const bool of_weights = name == "safetensors";
    size_t count = 0;
    for (const auto& [method, options] : variants()) {
      if (!of_weights && !method.starts_with(name)) continue;
      const fs::path model = folder / std::to_string(count++);
      test::compress_to(source_, model, method, {.threads = 1}, options);
      fs::remove(model / "tokenizer.json");
      fs::remove(model / "SHA256SUMS");
      const std::set<fs::path> files(fs::directory_iterator(model), {});
      for (const fs::path& file : files) {
        if (of_weights && file.filename() == "model.safetensors") add_header(file);
        if (!of_weights && file.extension() == ".json") add_whole(file);
      }
    }
    if (!of_weights) return;
    write_random_tensors(folder / "bare", {{"a.weight", DType::F32, {2, 2}}, {"b", DType::BF16, {}}});
    add_whole(folder / "bare/model.safetensors");
    fs::copy(source_, folder / "dense");
    add_header(folder / "dense/model.safetensors");
    fs::create_directory(folder / "sharded");
    fs::copy(folder / "bare/model.safetensors", folder / "sharded/a.safetensors");
    overwrite(folder / "sharded/model.safetensors.index.json", R"({"weight_map": {"b": "a.safetensors"}})");
    add_whole(folder / "sharded/model.safetensors.index.json");
  }

 private:
  bool use(const fs::path& file) override {
    const fs::path model = file.parent_path();
    if (file.extension() == ".json") check([&] { plan_like(file); });
    verify(model, std::nullopt, runtime_, Reporter::silent());
    if (!check([&] { inspect(model); })) return false;
    for (const bool exact : {false, true}) {
      check([&] { test::run_model(model, {1, 2}, {.threads = 1, .exact = exact}); });
    }
    return true;
  }

  void plan_like(const fs::path& manifest) {
    const Summary summary = inspect(manifest);
    summary.compressed.bits_per_weight();
    compress({.source = source_,
              .destination = {folder / "planned"},
              .method = Method(format_named(summary.compressed.method)),
              .recipe = {.like = read_manifest(manifest)},
              .dry_run = true},
             runtime_, Reporter::silent());
  }

  const fs::path source_ = folder / "source";
  Runtime runtime_{{.threads = 1}};
};

/// Only the header changes, so that nearly every input reaches the parser's end.
class GgufTarget final : public Target {
 public:
  GgufTarget() {
    for (const auto& [type, method] : {std::pair{"llama", "gguf:Q5_1"}, {"qwen2", "gguf:IQ4_NL"}}) {
      const fs::path source = folder_ / type;
      test::write_gguf_source(source, {type, 1, 32, 32, 2, 1, 16, 260, true, 64});
      test::compress_to(source, source / "seed.gguf", method, {.threads = 1}, {{"--effort", "none"}});
      const Tensor first = Checkpoint(source / "seed.gguf").tensors().front();
      const std::string bytes = test::bytes_of(source / "seed.gguf");
      const size_t header = first.data - first.file->bytes().data();
      seeds_.push_back(static_cast<char>(data_.size()) + bytes.substr(0, header));
      data_.push_back(bytes.substr(header));
    }
  }

  std::vector<std::string> seeds() const override { return seeds_; }
  size_t json_offset() const override { return std::string::npos; }

  bool run(std::string_view input) override {
    if (input.empty()) return false;
    const fs::path file = folder_ / "input.gguf";
    overwrite(file, std::string(input.substr(1)) + data_[static_cast<uint8_t>(input[0]) % data_.size()]);
    verify(file, std::nullopt, runtime_, Reporter::silent());
    check([&] { Tokenizer(file).encode(" a <s> é", Tokenizer::Specials::Add); });
    return check([&] { inspect(file); }) && check([&] { test::run_model(file, {1, 2}, {.threads = 1}); });
  }

 private:
  test::TempFolder folder_;
  Runtime runtime_{{.threads = 1}};
  std::vector<std::string> seeds_;
  std::vector<std::string> data_;
};

class TokenizerTarget final : public FileTarget {
 public:
  TokenizerTarget() {
    const std::string model =
        R"("model": {"type": "BPE", "unk_token": "?", "fuse_unk": true, "byte_fallback": true,
        "ignore_merges": false, "continuing_subword_prefix": "", "end_of_word_suffix": "", "merges": ["a b", ["ab", "a"]],
        "vocab": {"?": 0, "a": 1, "b": 2, "ab": 3, "aba": 4, "▁": 5, "Ġ": 6, "<0xC3>": 7, "<0xA9>": 8}},
      "added_tokens": [{"content": "<s>", "special": true, "lstrip": true, "rstrip": true},
                       {"content": "B a", "normalized": true, "single_word": true}],)";
    add("spaces",
        model + R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "Lowercase"},
        {"type": "StripAccents"}, {"type": "Strip", "strip_left": true, "strip_right": true},
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": "  "}, "content": "▁"}]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [9]}},
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"},
        {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 1}]})");
    add("bytes", model + R"x("normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "Punctuation"},
        {"type": "Split", "behavior": "MergedWithNext", "invert": false,
         "pattern": {"Regex": "(?i:'s|'t)|[^\\r\\p{L}[:digit:]]?\\p{Han}+|\\h{1,3}+|(?<=a)\\b|\\s+(?!\\S)|\\x{e9}\\Z"}},
        {"type": "CharDelimiterSplit", "delimiter": "|"}, {"type": "ByteLevel", "use_regex": true}]},
      "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 9], "sep": ["?", 0]},
      "decoder": {"type": "ByteLevel"})x");
    const fs::path config = folder / "bytes/tokenizer_config.json";
    overwrite(config,
              R"({"eos_token": {"content": "</s>"}, "bos_token": "<s>", "additional_special_tokens": ["ab"],
                          "added_tokens_decoder": {"11": {"content": "é", "lstrip": true}}})");
    add_whole(config);
  }

 private:
  void add(const std::string& name, const std::string& members) {
    fs::create_directory(folder / name);
    overwrite(folder / name / "tokenizer.json", "{" + members + "}");
    add_whole(folder / name / "tokenizer.json");
  }

  bool use(const fs::path& file) override {
    return check([&] {
      const Tokenizer tokenizer(file.parent_path());
      TextStream stream(tokenizer, /*continues_text=*/false);
      for (const Token token :
           tokenizer.encode(" abab <s> B a's café\r\n  1234|漢字 ﬁ 🙂\u0301", Tokenizer::Specials::Add)) {
        stream.push(token);
      }
      for (Token token = -1; token < 16; ++token) stream.push(token);
      stream.finish();
    });
  }
};

class TemplateTarget final : public Target {
 public:
  std::vector<std::string> seeds() const override {
    return {
        "{%- for m in messages[1:] | reverse if m.role != 'tool' %}{{ loop.index0 ~ m['content'].strip() }}"
        "{% if loop.last %}{% break %}{% elif m.calls is defined %}{{ m | tojson(indent=2) }}{% endif %}"
        "{% else %}none{% endfor -%}{# note #}",
        "{% set ns = namespace(n=0, all=[]) %}{% macro f(a, b=2) %}{{ a * b }}{% endmacro %}"
        "{% for i in range(3) %}{% set ns.n = ns.n + i ** 2 // 1 % 7 %}{{ f(i, b=1.5) }}{% endfor %}"
        "{% set text %}{{ ns.n }}{% endset %}{{ text | int - 1 if text else -1 }}",
        "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join(', ') | trim "
        "}}"
        "{{ 'a b'.split(' ')[::-1] + [none, true, (1, 2)] }}{{ {'k': 1}.items() | list | length }}"
        "{{ bos_token.replace('<', '\\u00e9').upper().startswith('x') and not 1 in [2] or x | default('y') }}"
        "{% for k, v in messages[0] | items %}{{ k | capitalize }}{% endfor %}{{ strftime_now('%d %b') }}"};
  }

  bool run(std::string_view input) override {
    return check([&] { jinja::Template(input, "template").render(variables_.value()); });
  }

  size_t json_offset() const override { return std::string::npos; }

 private:
  const JsonView variables_ =
      JsonView::parse(R"({"bos_token": "<s>", "add_generation_prompt": true, "messages": [
      {"role": "system", "content": " Be brief. "}, {"role": "user", "content": "Où ça?"},
      {"role": "assistant", "content": "", "calls": [{"name": "f", "arguments": {"x": 1.5, "y": null}}]}]})",
                      "");
};

}  // namespace

std::vector<std::string> target_names() {
  std::vector<std::string> names = {"safetensors", "tokenizer", "template"};
  for (const Format* format : all_formats()) names.push_back(format->info().name);
  return names;
}

std::unique_ptr<Target> make_target(const std::string& name) {
  if (name == "tokenizer") return std::make_unique<TokenizerTarget>();
  if (name == "template") return std::make_unique<TemplateTarget>();
  if (name == "gguf") return std::make_unique<GgufTarget>();
  if (name != "safetensors") format_named(name);
  return std::make_unique<CheckpointTarget>(name);
}

}  // namespace bitfold::fuzz
