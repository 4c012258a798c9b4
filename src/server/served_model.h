#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "jobs/generate.h"
#include "server/pooling.h"
#include "text/chat_template.h"

namespace bitfold::server {

/// A decoder, with all that its folder says about using it. Requests share it, and never change it.
struct ServedModel {
  /// A chat template or a pooling config that cannot be used closes only its own route, with a warning.
  ServedModel(const Decoder& loaded, const fs::path& folder, std::string public_name, size_t context_limit,
              Reporter& reporter);

  /// Only the scheduler's thread may run it.
  const Decoder& decoder;
  std::string name;
  size_t context;
  Tokenizer tokenizer;
  /// The tokens that may be chosen: those that both the tokenizer and the model have.
  size_t vocabulary_size;
  /// For what a request leaves unsaid.
  Sampling sampling;
  std::vector<Token> end_tokens;

  std::optional<ChatTemplate> chat_template;
  std::string why_no_chat = "it has no chat template; use /v1/completions";
  std::optional<Pooling> pooling;
  std::string why_no_embeddings = "it has a head and no pooling config; serve a bare decoder";
};

}  // namespace bitfold::server
