#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/progress.h"
#include "engine/chat/assistant.h"
#include "engine/generation_settings.h"
#include "model/decoder.h"
#include "server/embedding_input.h"
#include "server/embedding_modules.h"

namespace bitfold::server {

/// What the person who starts the server says about using its model.
struct ModelSetup {
  /// What clients are told that it is called.
  std::string name;
  /// A request may also call it this.
  std::string alias;
  size_t context;
  /// Bounds what the server holds of one answer.
  size_t answer_bytes;
  bool ignores_generation_config = false;
  SpecialTokensInMessages special_tokens = SpecialTokensInMessages::AsText;
  /// For the requests that give no format of their own.
  std::optional<JsonView> schema{};
};

/// A decoder, with all that its folder says about using it. Requests share it, and never change it.
struct ServedModel : ModelSetup {
  struct Embedder {
    EmbeddingModules modules;
    EmbeddingInput input;
  };

  /// An unusable file closes only the routes that need it, with a warning, unless none would be left.
  ServedModel(const Decoder& loaded, fs::path model_folder, ModelSetup setup, Reporter& reporter);
  ServedModel(const ServedModel&) = delete;
  ServedModel& operator=(const ServedModel&) = delete;

  bool is_called(std::string_view given) const { return given == name || given == alias; }
  /// An Error's message, with the path that is its subject cut down to what a client may know.
  std::string without_path(std::string_view message) const;

  /// Only the scheduler's thread may run it.
  const Decoder& decoder;
  fs::path folder;
  Tokenizer tokenizer;
  /// The tokens that may be chosen: those that both the tokenizer and the model have.
  size_t vocabulary_size;

  /// For what a request leaves unsaid.
  std::optional<GenerationSettings> generation;
  std::string why_no_text = "it is a bare decoder; use /v1/embeddings";
  GrammarCompiler grammars{tokenizer};
  std::optional<Assistant> assistant;
  std::string why_no_chat = "it has no chat template; use /v1/completions";
  std::optional<Embedder> embedder;
  std::string why_no_embeddings = "it has a head and no pooling config; serve a bare decoder";
};

}  // namespace bitfold::server
