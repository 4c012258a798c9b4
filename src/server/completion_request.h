#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/parameters.h"

namespace bitfold::server {

/// A request for text, checked and tokenized.
struct CompletionRequest {
  bool is_chat = false;
  std::vector<Prompt> prompts;
  size_t choices_per_prompt = 1;
  /// The model's own settings, overruled by the request's.
  GenerationSettings generation;
  std::vector<std::string> stops;
  ReplyParser::Setup parsing{.continues_text = true};
  /// As `Task::cache_scope`.
  std::string cache_scope{};

  /// If set, each token is reported with its log probability, and this many of the likeliest.
  std::optional<size_t> logprobs;
  bool echo = false;
  bool stream = false;
  bool include_usage = false;

  size_t choice_count() const { return prompts.size() * choices_per_prompt; }
};

CompletionRequest read_text_request(Parameters& parameters, const ServedModel& model);
CompletionRequest read_chat_request(Parameters& parameters, const ServedModel& model);
/// The parameters of a chat that asks the same as a request to /v1/responses.
Parameters as_chat_parameters(Parameters& parameters);

}  // namespace bitfold::server
