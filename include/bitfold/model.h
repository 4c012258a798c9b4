#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "bitfold/flags.h"
#include "bitfold/reporter.h"

namespace bitfold {

using Token = int32_t;

/// An answer that is being written. It keeps its model alive, and serves one thread at a time.
class BITFOLD_API Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// The next piece of text, which is valid UTF-8 and never empty, or nothing at the end. The first call runs
  /// the prompt.
  std::optional<std::string> next(Reporter& reporter = Reporter::silent());
  /// The new tokens so far.
  const std::vector<Token>& tokens() const;
  /// How many of the prompt's tokens did not have to be run. It is known after the first `next`.
  size_t cached_tokens() const;
  /// The answer so far, as the JSON of an assistant's message in OpenAI's API. For a chat it has the thinking
  /// and the calls of tools, which `next` leaves out.
  std::string message() const;

 private:
  friend class Model;
  struct State;
  explicit Generation(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// A language model, dense or compressed. Copies share it, and calls from several threads take turns.
class BITFOLD_API Model {
 public:
  /// `name` is a folder, a .safetensors file or a Hub name. Takes `--threads`, `--isa`, `--device`,
  /// `--exact`,
  /// `--activation-bits`, `--cache-type`, `--cache-size`, `--no-prefix-cache` and `--draft`.
  explicit Model(const std::string& name, const Flags& flags = {}, Reporter& reporter = Reporter::silent());

  /// The most tokens that a text may have.
  size_t context() const;
  /// The vocabulary's size, or the hidden size of a model with no head.
  size_t output_width() const;

  /// With the special tokens that the tokenizer adds.
  std::vector<Token> encode(std::string_view text) const;
  /// Through the chat template, ready for an answer. `json` is an array of {"role", "content"}. A special
  /// token that a message spells stays text, unless `flags` has `--special-tokens-in-messages`.
  std::vector<Token> encode_chat(std::string_view json, const Flags& flags = {}) const;
  std::string decode(std::span<const Token> tokens) const;

  /// Takes `--max-tokens`, `--json-schema`, and the sampling options of `bitfold run`.
  Generation generate(std::span<const Token> prompt, const Flags& flags = {}) const;
  /// Answers messages, which are as in OpenAI's API. Also takes `--tools`, `--tool-choice`, `--var` and
  /// `--special-tokens-in-messages`.
  Generation chat(std::string_view json, const Flags& flags = {}) const;

  /// A row of `output_width()` for each token: logits, or the hidden states of a model with no head.
  std::vector<float> forward(std::span<const Token> tokens, Reporter& reporter = Reporter::silent()) const;

 private:
  friend class Generation;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace bitfold
