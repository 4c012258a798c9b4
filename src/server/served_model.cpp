#include "server/served_model.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::server {

ServedModel::ServedModel(const Decoder& loaded, fs::path model_folder, ModelSetup setup, Reporter& reporter)
    : ModelSetup(std::move(setup)),
      decoder(loaded),
      folder(std::move(model_folder)),
      tokenizer(folder),
      vocabulary_size(std::min(loaded.vocabulary_size(), tokenizer.vocabulary_size())) {
  const auto try_to_serve = [&](std::string_view what, bool is_needed, std::string& why_not,
                                FunctionRef<void()> load) {
    try {
      load();
    } catch (const Error& error) {
      if (is_needed) throw;
      why_not = without_path(error.what());
      reporter.warn(fmt::format("{} will not be served: {}", what, error.what()));
    }
  };
  if (!decoder.has_head() || EmbeddingModules::are_in(folder)) {
    try_to_serve("embeddings", !decoder.has_head(), why_no_embeddings,
                 [&] { embedder.emplace(Embedder{{folder, decoder.spec()}, {folder, tokenizer}}); });
  }
  if (!decoder.has_head()) return;
  try_to_serve("completions", !embedder, why_no_text, [&] {
    generation = (ignores_generation_config ? plain_generation : default_generation)(folder, &tokenizer);
    // Where the model does not ask for sampling, the API's own default holds.
    if (generation->sampling.temperature == 0) generation->sampling = {.temperature = 1};
  });
  try_to_serve("chat", false, why_no_chat, [&] {
    if (ChatTemplate::is_in(folder)) assistant.emplace(ChatTemplate(folder), tokenizer);
  });
  if (schema) grammars.compile_schema(*schema);
}

std::string ServedModel::without_path(std::string_view message) const {
  const std::string root = printable((folder / "").string());
  if (message.starts_with(root) && !message.substr(root.size()).starts_with(':')) {
    return std::string(message.substr(root.size()));
  }
  const std::string_view own = std::string_view(root).substr(0, root.size() - 1);
  const size_t end = message.find(": ", message.starts_with(own) ? own.size() : 0);
  const std::string_view subject = message.substr(0, end);
  if (subject != own && !contains(subject, "/")) return std::string(message);
  return fmt::format("the model{}", end == message.npos ? " failed" : message.substr(end));
}

}  // namespace bitfold::server
