#pragma once

#include <array>
#include <string>
#include <vector>

#include "model/decoder.h"

namespace bitfold {

inline constexpr std::array kSampleQuestions = {"Why is the sky blue?",
                                                "Write a Python function that reverses a string."};

/// The start of a greedy answer to each, through the chat template in `folder` if there is one. None from a
/// model that cannot give them.
std::vector<std::string> sample_answers(Decoder& model, const fs::path& folder);

}  // namespace bitfold
