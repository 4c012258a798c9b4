#include "text/pre_tokenizer.h"

#include "containers/gguf/pre_tokenizers.h"
#include "text/byte_level.h"
#include "text/pattern.h"
#include "text/steps.h"

namespace bitfold {
namespace {

using Step = PreTokenizer::Step;

/// What becomes of the delimiters.
enum class Behavior { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

constexpr Named<Behavior> kBehaviors[] = {
    {"Removed", Behavior::Removed},
    {"Isolated", Behavior::Isolated},
    {"MergedWithPrevious", Behavior::MergedWithPrevious},
    {"MergedWithNext", Behavior::MergedWithNext},
    {"Contiguous", Behavior::Contiguous},
};

/// Whether two neighbouring stretches stay in one piece, given which of them are delimiters.
bool joins(Behavior behavior, bool left, bool right) {
  return (behavior == Behavior::MergedWithPrevious && !left && right) ||
         (behavior == Behavior::MergedWithNext && left && !right) ||
         (behavior == Behavior::Contiguous && left == right);
}

struct Split {
  Pattern pattern;
  Behavior behavior;
  bool invert = false;  ///< the delimiters are what lies between the matches

  void operator()(Piece piece, PieceVisitor visit) const {
    size_t start = 0;  // of the piece that is growing
    size_t end = 0;
    bool ends_in_delimiter = false;
    const auto cut = [&] {
      const bool removed = behavior == Behavior::Removed && ends_in_delimiter;
      if (start < end && !removed) visit(piece.slice(start, end));
      start = end;
    };
    const auto extend_to = [&](size_t new_end, bool is_delimiter) {
      if (!joins(behavior, ends_in_delimiter, is_delimiter)) cut();
      end = new_end;
      ends_in_delimiter = is_delimiter;
    };
    pattern.for_each_match(piece.text, [&](size_t match_start, size_t match_end) {
      if (end < match_start) extend_to(match_start, invert);
      extend_to(match_end, !invert);
    });
    if (end < piece.text.size()) extend_to(piece.text.size(), invert);
    cut();
  }
};

Step split(const JsonView& step) {
  return Split{Pattern::read(step.at("pattern")), look_up(step.at("behavior"), kBehaviors),
               step.boolean_or("invert", false)};
}

Step byte_level(const JsonView& step) {
  std::optional<Split> words;
  if (step.boolean_or("use_regex", true)) {
    words = Split{Pattern::regex(gguf::kGpt2Pattern, step.origin()), Behavior::Isolated};
  }
  return [words, add_space = step.boolean_or("add_prefix_space", true)](Piece piece, PieceVisitor visit) {
    std::string spaced;
    if (add_space && !piece.text.starts_with(' ')) piece.text = spaced.append(" ").append(piece.text);
    const auto respell = [&](Piece word) { visit({to_byte_level(word.text), word.starts_text}); };
    words ? (*words)(piece, respell) : respell(piece);
  };
}

Step metaspace(const JsonView& step) {
  const Metaspace settings = Metaspace::read(step);
  std::optional<Split> words;
  if (step.boolean_or("split", true)) words = Split{Pattern(settings.replacement), Behavior::MergedWithNext};
  return [words, settings, space = Pattern(" ")](Piece piece, PieceVisitor visit) {
    std::string text = space.replace(piece.text, settings.replacement);
    const bool prepends = settings.prepend == Metaspace::Prepend::Always ||
                          (settings.prepend == Metaspace::Prepend::First && piece.starts_text);
    if (prepends && !text.starts_with(settings.replacement)) text.insert(0, settings.replacement);
    piece.text = text;
    words ? (*words)(piece, visit) : visit(piece);
  };
}

Step char_delimiter_split(const JsonView& step) {
  return Split{Pattern(read_character(step.at("delimiter"))), Behavior::Removed};
}

Step digits(const JsonView& step) {
  return Split{Pattern::regex(R"(\p{N})", step.origin()),
               step.boolean_or("individual_digits", false) ? Behavior::Isolated : Behavior::Contiguous};
}

Step punctuation(const JsonView& step) {
  const auto behavior = step.find("behavior");
  return Split{Pattern::regex(R"([\p{P}$+<=>^`|~])", step.origin()),
               behavior ? look_up(*behavior, kBehaviors) : Behavior::Isolated};
}

Step whitespace(const JsonView& step) {
  return Split{Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)", step.origin()), Behavior::Removed,
               true};
}

Step whitespace_split(const JsonView& step) {
  return Split{Pattern::regex(R"(\s)", step.origin()), Behavior::Removed};
}

Step bert(const JsonView& step) {
  return [words = whitespace_split(step), marks = punctuation(step)](Piece piece, PieceVisitor visit) {
    words(piece, [&](Piece word) { marks(word, visit); });
  };
}

constexpr Named<Step (*)(const JsonView&)> kSteps[] = {
    {"BertPreTokenizer", bert}, {"ByteLevel", byte_level},  {"CharDelimiterSplit", char_delimiter_split},
    {"Digits", digits},         {"Metaspace", metaspace},   {"Punctuation", punctuation},
    {"Split", split},           {"Whitespace", whitespace}, {"WhitespaceSplit", whitespace_split},
};

}  // namespace

PreTokenizer::PreTokenizer(const std::optional<JsonView>& stage) {
  for (const JsonView& step : read_steps(stage, "pretokenizers")) {
    steps_.push_back(look_up(step.at("type"), kSteps)(step));
  }
}

void PreTokenizer::run_from(size_t step, Piece piece, PieceVisitor visit) const {
  if (step == steps_.size()) return visit(piece);
  steps_[step](piece, [&](Piece part) { run_from(step + 1, part, visit); });
}

}  // namespace bitfold
