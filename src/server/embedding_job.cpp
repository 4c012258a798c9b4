// /v1/embeddings.
#include <functional>

#include <fmt/format.h>

#include "base/base64.h"
#include "base/strings.h"
#include "server/api_job.h"

namespace bitfold::server {
namespace {

constexpr size_t kMaxInputs = 2048;

/// Of the little-endian floats, as a JSON string.
std::string to_digits(std::span<const float> vector) { return '"' + to_base64(std::as_bytes(vector)) + '"'; }

std::string to_list(std::span<const float> vector) { return fmt::format("[{}]", fmt::join(vector, ",")); }

const std::string& chosen_prompt(Parameters& parameters, const EmbeddingInput& input) {
  const std::optional<std::string> name = parameters.text("prompt_name");
  if (!name) return input.default_prompt();
  if (input.prompts().contains(*name)) return input.prompts().at(*name);
  std::vector<std::string> names;
  for (const auto& entry : input.prompts()) names.push_back(entry.first);
  parameters.refuse("prompt_name", "must be one of " + join(names));
}

class EmbeddingTask final : public Task {
 public:
  EmbeddingTask(std::span<const Token> tokens, Pooler pooler, std::function<void(std::vector<float>)> emit)
      : tokens_(tokens), pooler_(std::move(pooler)), emit_(std::move(emit)) {}

  std::span<const Token> prompt() const override { return tokens_; }

  void read(size_t first, ConstFloats hidden) override {
    pooler_.add(hidden);
    if (first + hidden.rows == tokens_.size()) emit_(pooler_.result());
  }

 private:
  std::span<const Token> tokens_;
  Pooler pooler_;
  std::function<void(std::vector<float>)> emit_;
};

class EmbeddingJob final : public ApiJob {
 public:
  EmbeddingJob(Parameters& parameters, Context context) : ApiJob(std::move(context)) {
    if (!model().embedder) {
      parameters.refuse("model", "gives no embeddings: " + model().why_no_embeddings, "unsupported_model");
    }
    dimensions_ = parameters.integer("dimensions", 1, static_cast<int64_t>(modules().width()));
    const std::string format = parameters.text("encoding_format").value_or("float");
    if (format != "float" && format != "base64")
      parameters.refuse("encoding_format", "must be float or base64");
    encode_ = format == "float" ? to_list : to_digits;
    read_inputs(parameters);
    parameters.refuse_the_rest();
    constexpr size_t kBytesPerNumber = 14;  // "-0.0123456789,"
    parameters.require_small_answer(
        "input", inputs_.size() * dimensions_.value_or(modules().width()) * kBytesPerNumber,
        "send fewer at once", model());
    items_.resize(inputs_.size());
  }

  size_t task_count() const override { return inputs_.size(); }

  std::unique_ptr<Task> start(size_t index) override {
    const auto keep = [this, index](std::vector<float> pooled) {
      const std::vector<float> vector = modules().finish(std::move(pooled), dimensions_);
      items_[index] =
          fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})", index, encode_(vector));
    };
    const Prompt& input = inputs_[index];
    Pooler pooler(modules().pooling().modes, model().decoder.spec().hidden, input.text ? unpooled_ : 0);
    return std::make_unique<EmbeddingTask>(input.tokens, std::move(pooler), keep);
  }

  void finish() override {
    size_t tokens = 0;
    for (const Prompt& input : inputs_) tokens += input.tokens.size();
    answer(fmt::format(
        R"({{"object":"list","data":[{0}],"model":{1},"usage":{{"prompt_tokens":{2},"total_tokens":{2}}}}})",
        fmt::join(items_, ","), json_string(model().name), tokens));
  }

 private:
  const EmbeddingModules& modules() const { return model().embedder->modules; }

  void read_inputs(Parameters& parameters) {
    const EmbeddingInput& preparation = model().embedder->input;
    const std::string& prompt = chosen_prompt(parameters, preparation);
    if (!modules().pooling().includes_prompt) unpooled_ = preparation.length_of(prompt);
    inputs_ = parameters.prompts("input", model(), kMaxInputs, [&](const std::string& text) {
      if (preparation.max_tokens() > model().context)
        parameters.require_plausible_size("input", text.size(), model());
      std::vector<Token> tokens = preparation.encode(prompt, text);
      if (unpooled_ > 0 && tokens.size() <= unpooled_)
        parameters.refuse("input", "has no tokens after its prompt");
      return tokens;
    });
    for (const Prompt& input : inputs_) parameters.require_room("input", input, 0, model());
  }

  std::vector<Prompt> inputs_;
  /// The first tokens of each text that pooling leaves out.
  size_t unpooled_ = 0;
  std::optional<size_t> dimensions_;
  std::string (*encode_)(std::span<const float>);
  std::vector<std::string> items_;
};

}  // namespace

std::unique_ptr<Job> embedding_job(Parameters& parameters, ApiJob::Context context) {
  return std::make_unique<EmbeddingJob>(parameters, std::move(context));
}

}  // namespace bitfold::server
