#include "engine/drafter.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "backends/cpu/kernels/vector_kernels.h"

namespace bitfold {
namespace {

class NgramDrafter final : public Drafter {
 public:
  std::optional<Guess> guess(std::span<const Token> text, size_t settled) override {
    if (text.size() == settled) {
      find_source(text);
    } else {
      ++source_;
      ++matched_;
    }
    if (matched_ == 0) return std::nullopt;
    constexpr auto kMatchesThatRaise = std::to_array<size_t>({0, 3, 4, 5, 7, 10, 16});
    return Guess{text[source_], static_cast<size_t>(std::ranges::upper_bound(kMatchesThatRaise, matched_) -
                                                    kMatchesThatRaise.begin())};
  }

 private:
  static constexpr size_t kLongestMatch = 32;
  static constexpr size_t kMostPlaces = 32;

  /// Among the latest places that follow the text's last two tokens, the one that matches furthest back.
  void find_source(std::span<const Token> text) {
    for (size_t end = earlier_.size(); end <= text.size(); ++end) {
      const uint64_t pair = uint64_t{static_cast<uint32_t>(text[end - 2])} << 32 | text[end - 1];
      earlier_.push_back(std::exchange(latest_[pair], end));
    }
    matched_ = 0;
    size_t place = earlier_[text.size()];
    for (size_t tried = 0; place != 0 && tried < kMostPlaces; ++tried, place = earlier_[place]) {
      size_t length = 0;
      while (length < std::min(place, kLongestMatch) &&
             text[place - 1 - length] == text[text.size() - 1 - length])
        ++length;
      if (length <= matched_) continue;
      source_ = place;
      matched_ = length;
    }
  }

  /// The place after each pair of tokens, and for each place the one before it of the same pair, or 0.
  std::unordered_map<uint64_t, size_t> latest_;
  std::vector<size_t> earlier_ = {0, 0};
  size_t source_ = 0;
  size_t matched_ = 0;
};

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(DraftModel& model, std::string_view scope)
      : model_(model), decoder_(model.decoder), scope_(scope) {}

  std::optional<Guess> guess(std::span<const Token> text, size_t settled) override {
    if (text.size() > std::min(decoder_.context(), decoder_.spec().short_context())) return std::nullopt;
    const std::span<const Token> start = text.first(text.size() - 1);
    if (!sequence_) sequence_ = model_.prefixes.find({start, text.size(), scope_}).sequence;
    if (text.size() == settled) sequence_->rewind(common_length(sequence_->tokens(), start));

    // A long prompt is read a batch a step, and so holds up no stream for long.
    const std::span<const Token> unread = text.subspan(sequence_->length());
    const std::span<const Token> batch = unread.first(std::min(unread.size(), decoder_.batch_tokens()));
    const auto is_unknown = [&](size_t token) { return token >= decoder_.vocabulary_size(); };
    if (std::ranges::any_of(batch, is_unknown) ||
        !model_.prefixes.make_room(growth_of(decoder_, batch.size())))
      return std::nullopt;
    const ConstFloats hidden = decoder_.advance(*sequence_, batch);
    if (batch.size() < unread.size()) return std::nullopt;
    if (text.size() == settled && decoder_.forgets()) sequence_->save();
    return likeliest(hidden);
  }

  void retire() override {
    if (sequence_) model_.prefixes.keep(*sequence_, scope_);
  }

 private:
  Guess likeliest(ConstFloats hidden) {
    // The rest hold too little to change the confidence.
    constexpr size_t kRivals = 8;
    logits_.resize(model_.vocabulary_size);
    decoder_.best_logits(hidden, kRivals, logits_);
    const VectorKernels& kernels = vector_kernels(decoder_.runtime().isa);
    const float best = kernels.largest(logits_);
    const auto token = static_cast<Token>(std::ranges::find(logits_, best) - logits_.begin());
    const double probability = 1 / kernels.exponentials(logits_, best, 1, logits_.data());
    return {token, std::min(static_cast<size_t>(probability * kConfidences) + 1, kConfidences - 1)};
  }

  DraftModel& model_;
  Decoder& decoder_;
  std::string_view scope_;
  std::optional<Sequence> sequence_;
  std::vector<float> logits_;
};

}  // namespace

std::unique_ptr<Drafter> ngram_drafter() { return std::make_unique<NgramDrafter>(); }

std::unique_ptr<Drafter> model_drafter(DraftModel& model, std::string_view scope) {
  return std::make_unique<ModelDrafter>(model, scope);
}

}  // namespace bitfold
