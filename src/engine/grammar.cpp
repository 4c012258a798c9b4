#include "engine/grammar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <future>
#include <mutex>
#include <thread>

#include <fmt/core.h>
#include <xgrammar/xgrammar.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "engine/json_schema.h"

namespace {

/// XGrammar warns of what it leaves unenforced, from a destructor, where nothing may be thrown.
thread_local std::string first_warning;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): XGrammar's hooks
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (first_warning.empty()) first_warning = message;
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

namespace bitfold {
namespace {

constexpr auto kMostCompileTime = std::chrono::seconds(10);
constexpr int64_t kKeptGrammarBytes = 64 << 20;
constexpr size_t kWordBits = 32;

/// XGrammar takes overlong forms and surrogates for characters. UTF-8 allows only these bytes after these
/// leads.
constexpr std::array<uint8_t, 3> kNarrowLeads[] = {
    {0xE0, 0xA0, 0xBF}, {0xED, 0x80, 0x9F}, {0xF0, 0x90, 0xBF}, {0xF4, 0x80, 0x8F}};

bool is_never_utf8(uint8_t byte) { return byte == 0xC0 || byte == 0xC1 || byte > 0xF4; }

/// After the model's tokens comes one that stands for the end, so that a grammar serves for any end tokens.
xgrammar::TokenizerInfo vocabulary_of(const Tokenizer& tokenizer,
                                      const GrammarCompiler::IsAllowed& is_allowed) {
  const auto end = static_cast<Token>(tokenizer.vocabulary_size());
  std::vector<std::string> spellings(end + 1);
  for (Token token = 0; token < end; ++token) {
    std::string bytes = tokenizer.bytes_of(token);
    if (std::ranges::any_of(bytes, is_never_utf8)) continue;
    if (!tokenizer.is_special(token) || (is_allowed && is_allowed(bytes)))
      spellings[token] = std::move(bytes);
  }
  return {spellings, xgrammar::VocabType::RAW, std::nullopt, std::vector{end}};
}

/// Without the condition that failed, and what XGrammar would have done about it.
std::string reason_in(std::string_view message) {
  constexpr std::string_view kEndOfCondition = " is false: ";
  if (const size_t end = message.rfind(kEndOfCondition); end != message.npos)
    message.remove_prefix(end + kEndOfCondition.size());
  return printable(trim(message.substr(0, message.find("; "))));
}

}  // namespace

struct Grammar {
  xgrammar::CompiledGrammar compiled;
};

struct GrammarCompiler::State {
  xgrammar::CompiledGrammar compile(const std::string& tag) {
    first_warning.clear();
    xgrammar::CompiledGrammar compiled = compiler.value().CompileStructuralTag(tag);
    if (first_warning.empty()) return compiled;
    compiler.value().ClearCache();  // or it would pass the next time
    throw std::runtime_error(first_warning);
  }

  std::timed_mutex mutex;
  std::optional<xgrammar::GrammarCompiler> compiler;
  /// The latest, which may have outlived its caller's patience.
  std::shared_future<xgrammar::CompiledGrammar> work;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, IsAllowed is_allowed)
    : tokenizer_(tokenizer), is_allowed_(std::move(is_allowed)), state_(std::make_shared<State>()) {}

// XGrammar cannot be interrupted. So it works on a thread that can be left behind, and never on two.
std::shared_ptr<const Grammar> GrammarCompiler::compile(const Json& format, std::string_view origin) const {
  const std::unique_lock lock(state_->mutex, kMostCompileTime);
  if (!lock ||
      (state_->work.valid() && state_->work.wait_for(std::chrono::seconds(0)) != std::future_status::ready))
    throw Error(origin, "another schema is still being compiled", "try again later");
  if (!state_->compiler)
    state_->compiler.emplace(vocabulary_of(tokenizer_, is_allowed_), /*max_threads=*/1, true,
                             kKeptGrammarBytes);

  std::packaged_task<xgrammar::CompiledGrammar(const std::shared_ptr<State>&, const std::string&)> task(
      &State::compile);
  state_->work = task.get_future();
  std::thread(std::move(task), state_, Json{{"type", "structural_tag"}, {"format", format}}.dump()).detach();
  if (state_->work.wait_for(kMostCompileTime) != std::future_status::ready) {
    throw Error(origin, fmt::format("it takes more than {} seconds to compile", kMostCompileTime.count()),
                "make it smaller, or give it simpler patterns");
  }
  try {
    return std::make_shared<Grammar>(Grammar{state_->work.get()});
  } catch (const std::runtime_error& error) {
    throw Error(origin, fmt::format("it cannot be enforced ({})", reason_in(error.what())),
                "correct that part, or leave it out");
  }
}

std::shared_ptr<const Grammar> GrammarCompiler::compile_schema(const JsonView& schema) const {
  return compile(json_text_format(schema), schema.origin());
}

struct GrammarMatch::Matcher : xgrammar::GrammarMatcher {
  explicit Matcher(const xgrammar::CompiledGrammar& grammar)
      : GrammarMatcher(grammar), vocabulary(grammar.GetTokenizerInfo()), end(vocabulary.GetVocabSize() - 1) {}

  xgrammar::TokenizerInfo vocabulary;
  size_t end;
};

GrammarMatch::GrammarMatch(const Grammar& grammar)
    : matcher_(std::make_unique<Matcher>(grammar.compiled)), allowed_(matcher_->end / kWordBits + 1) {
  look_ahead();
}

GrammarMatch::~GrammarMatch() = default;

void GrammarMatch::look_ahead() {
  auto words = static_cast<int64_t>(allowed_.size());
  DLTensor bits{allowed_.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
  matcher_->FillNextTokenBitmask(&bits);
  const uint32_t end_bit = 1U << matcher_->end % kWordBits;
  is_whole_ = (allowed_.back() & end_bit) != 0;
  allowed_.back() &= end_bit - 1;
}

void GrammarMatch::mask(std::span<float> logits, std::span<const Token> end_tokens) const {
  std::vector<std::pair<float*, float>> ends;
  for (const size_t end : end_tokens) {
    if (end < logits.size()) ends.emplace_back(&logits[end], is_whole_ ? logits[end] : -INFINITY);
  }
  for (size_t first = 0; first < logits.size(); first += kWordBits) {
    const std::span<float> run = logits.subspan(first, std::min(kWordBits, logits.size() - first));
    const uint32_t allowed = first / kWordBits < allowed_.size() ? allowed_[first / kWordBits] : 0;
    if (allowed == 0) {
      std::ranges::fill(run, -INFINITY);
      continue;
    }
    for (uint32_t banned = ~allowed; banned != 0; banned &= banned - 1) {
      if (const size_t i = std::countr_zero(banned); i < run.size()) run[i] = -INFINITY;
    }
  }
  for (const auto& [place, logit] : ends) *place = logit;
}

void GrammarMatch::accept(Token token) {
  if (!matcher_->AcceptToken(token))
    throw Error("the schema", "its grammar refused a token that it had allowed", "simplify the schema");
  look_ahead();
  const std::vector<std::string>& spellings = matcher_->vocabulary.GetDecodedVocab();
  for (const auto [lead, lowest, highest] : kNarrowLeads) {
    if (static_cast<uint8_t>(spellings[token].back()) != lead) continue;
    for (size_t next = 0; next < spellings.size(); ++next) {
      const auto byte = static_cast<uint8_t>(spellings[next][0]);
      if (byte < lowest || byte > highest) allowed_[next / kWordBits] &= ~(1U << next % kWordBits);
    }
  }
}

bool GrammarMatch::is_over() const {
  return is_whole_ && std::ranges::all_of(allowed_, [](uint32_t word) { return word == 0; });
}

}  // namespace bitfold
