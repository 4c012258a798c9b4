#include "quantize/openings.h"

#include <array>

#include "base/json/json.h"
#include "containers/problems.h"
#include "text/chat_template.h"

namespace bitfold {
namespace {

constexpr std::array kProse = {"The history of the city begins in",
                               "The novel , first published in 1923 , follows",
                               "She had not slept for two days when the letter came.",
                               "LONDON (Reuters) -",
                               "The species is found in",
                               "Terms and Conditions\n\n1.",
                               "To make the sauce, first",
                               "He was born in 1887, the son of",
                               "Abstract\n\nWe study",
                               "The album was released in",
                               "I have been meaning to write about this for a while.",
                               "In the second half of the season, the team",
                               "Patients with chronic",
                               "The battle began at dawn on",
                               "\"Where were you last night?\" he asked.",
                               "The storm formed on August 14",
                               "The court held that",
                               "The film stars",
                               "Interest rates rose again this quarter, and",
                               "The church was built between",
                               "Frequently asked questions\n\nQ:",
                               "The game was developed by",
                               "Photosynthesis is",
                               "The road runs north from"};

constexpr std::array kCode = {"import os\nimport sys\n",
                              "#include <stdio.h>\n",
                              "def parse(",
                              "class ",
                              "function ",
                              "SELECT ",
                              "#!/bin/bash\n",
                              "{\n  \"name\":",
                              "<!DOCTYPE html>\n",
                              "package main\n",
                              "    def __init__(self,",
                              "## Installation\n",
                              "public static ",
                              "use std::",
                              "from typing import",
                              "        if not "};

constexpr std::array kMathematicsAndLanguages = {"Theorem 1. Let",
                                                 "La ville est située",
                                                 "Problem: A train travels",
                                                 "Die Geschichte des",
                                                 "The derivative of",
                                                 "El gobierno anunció",
                                                 "Solve for x:",
                                                 "这是一个关于",
                                                 "| Year | Population |",
                                                 "В начале двадцатого века",
                                                 "We want to show that $",
                                                 "東京は"};

constexpr std::array kQuestions = {"Explain why the sky is blue.",
                                   "Write a Python function that merges two sorted lists.",
                                   "I feel stuck in my job. What should I do?",
                                   "What is 17 times 23? Show your steps.",
                                   "Write a short poem about a harbour at night.",
                                   "Plan three days in Lisbon for me.",
                                   "Summarize the causes of the First World War.",
                                   "Why does my program print None?",
                                   "Translate into French: the library closes at six.",
                                   "Draft a polite email that asks for a deadline to be moved.",
                                   "Compare cats and dogs as pets, in a table.",
                                   "Tell me a story about a lighthouse keeper.",
                                   "Hi! Who are you?",
                                   "How do vaccines work?",
                                   "Give me a recipe that uses lentils.",
                                   "What is the difference between TCP and UDP?"};

enum class Kind { Prose, Code, Other, Chat };

constexpr std::array kTurns = {Kind::Prose, Kind::Code,  Kind::Chat, Kind::Prose,
                               Kind::Other, Kind::Prose, Kind::Code, Kind::Chat};

std::span<const char* const> texts_of(Kind kind) {
  const std::array<std::span<const char* const>, 4> all = {kProse, kCode, kMathematicsAndLanguages,
                                                           kQuestions};
  return all[static_cast<size_t>(kind)];
}

}  // namespace

std::vector<Window> varied_openings(const Tokenizer& tokenizer, size_t count) {
  // A template that fails is no reason to refuse the weights.
  std::optional<ChatTemplate> chat;
  if (ChatTemplate::is_in(tokenizer.folder())) Problems().check([&] { chat.emplace(tokenizer.folder()); });

  std::array<size_t, 4> used{};
  std::vector<Window> openings;
  for (size_t i = 0; i < count; ++i) {
    const Kind kind = kTurns[i % kTurns.size()];
    const char* text = texts_of(kind)[used[static_cast<size_t>(kind)]++ % texts_of(kind).size()];
    Window& opening = openings.emplace_back(tokenizer.prefix());
    std::ranges::copy(tokenizer.encode(text, Tokenizer::Specials::Omit), std::back_inserter(opening));
    if (kind != Kind::Chat || !chat) continue;
    const Json messages = Json::array({{{"role", "user"}, {"content", text}}});
    Problems().check(
        [&] { opening = chat->encode(tokenizer, JsonView::parse(messages.dump(), "an opening")); });
  }
  return openings;
}

}  // namespace bitfold
