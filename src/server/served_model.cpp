#include "server/served_model.h"

#include <algorithm>

#include "bitfold/error.h"

namespace bitfold::server {

ServedModel::ServedModel(const Decoder& loaded, const fs::path& folder, std::string public_name,
                         size_t context_limit, Reporter& reporter)
    : decoder(loaded),
      name(std::move(public_name)),
      context(context_limit),
      tokenizer(folder),
      vocabulary_size(std::min(loaded.vocabulary_size(), tokenizer.vocabulary_size())) {
  GenerationSettings settings = default_generation(folder, &tokenizer);
  // Where the model does not ask for sampling, the API's own default holds.
  sampling = settings.sampling.temperature > 0 ? settings.sampling : Sampling{.temperature = 1};
  end_tokens = std::move(settings.end_tokens);

  try {
    if (decoder.has_head() && ChatTemplate::is_in(folder)) chat_template.emplace(folder);
  } catch (const Error& error) {
    why_no_chat = error.what();
    reporter.warn("chat is not served: " + why_no_chat);
  }
  try {
    if (!decoder.has_head() || Pooling::is_in(folder)) pooling = Pooling::read(folder);
  } catch (const Error& error) {
    if (!decoder.has_head()) throw;
    why_no_embeddings = error.what();
    reporter.warn("embeddings are not served: " + why_no_embeddings);
  }
}

}  // namespace bitfold::server
