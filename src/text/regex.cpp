#include "text/regex.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <new>
#include <optional>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include "bitfold/error.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

// PCRE2 limits backtracking for each starting point alone, and scanning not at all, which bounds nothing over
// a long text. So patterns are anchored, and the walk over the text is ours: each point gets a few steps and
// a short view ahead, and more of either comes from one budget.
constexpr uint64_t kFreeSteps = 256;
constexpr uint64_t kFreeBytes = 256;
constexpr uint64_t kBudget = 1 << 20;
constexpr uint64_t kBudgetPerByte = 256;
constexpr size_t kLargestStack = 128 << 20;

template <auto Free>
struct Deleter {
  void operator()(auto* pointer) const { Free(pointer); }
};
using Code = std::unique_ptr<pcre2_code, Deleter<pcre2_code_free>>;

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

Code compile(std::string_view pattern, int& status) {
  constexpr uint32_t kOptions =
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ANCHORED | PCRE2_NEVER_BACKSLASH_C;
  size_t offset = 0;
  return Code(pcre2_compile(units(pattern), pattern.size(), kOptions, &status, &offset, nullptr));
}

std::string describe(int status) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// One thread's working memory for matching.
class Matcher {
 public:
  Matcher() {
    if (!data_ || !context_) throw std::bad_alloc();
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    pcre2_set_heap_limit(context_.get(), kLargestStack >> 10);
  }

  /// PCRE2's status for a match that starts at `at`.
  int match(const pcre2_code* code, std::string_view text, size_t at, uint64_t& budget) {
    for (uint64_t steps = kFreeSteps, bytes = kFreeBytes;;) {
      size_t end = std::min<uint64_t>(at + bytes, text.size());
      while (end < text.size() && is_continuation(text[end])) ++end;
      const uint32_t options = PCRE2_NO_UTF_CHECK | (end < text.size() ? PCRE2_PARTIAL_HARD : 0);
      pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
      const int status = pcre2_match(code, units(text), end, at, options, data_.get(), context_.get());
      if (status != PCRE2_ERROR_MATCHLIMIT && status != PCRE2_ERROR_PARTIAL) return status;
      uint64_t& lacking = status == PCRE2_ERROR_PARTIAL ? bytes : steps;
      lacking *= 4;
      if (lacking > std::min<uint64_t>(budget, std::numeric_limits<uint32_t>::max()))
        return PCRE2_ERROR_MATCHLIMIT;
      budget -= lacking;
    }
  }

  std::pair<size_t, size_t> bounds() const {
    const size_t* offsets = pcre2_get_ovector_pointer(data_.get());
    return {offsets[0], offsets[1]};
  }

 private:
  std::unique_ptr<pcre2_match_data, Deleter<pcre2_match_data_free>> data_{
      pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, Deleter<pcre2_match_context_free>> context_{
      pcre2_match_context_create(nullptr)};
  std::unique_ptr<pcre2_jit_stack, Deleter<pcre2_jit_stack_free>> stack_{
      pcre2_jit_stack_create(32 << 10, kLargestStack, nullptr)};
};

}  // namespace

struct Regex::Program {
  Code code;
  std::string file_name;  ///< with no folder, since a server's client may see the error
};

Regex::Regex(std::string_view pattern, const std::string& origin) {
  int status = 0;
  Code code = compile(pattern, status);
  if (!code) {
    throw Error(origin, fmt::format("a pattern does not compile ({})", describe(status)),
                "correct the pattern, or download the file again");
  }
  pcre2_jit_compile(code.get(),
                    PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);  // where this fails, PCRE2 interprets
  program_ =
      std::make_shared<const Program>(Program{std::move(code), std::filesystem::path(origin).filename()});
}

bool Regex::compiles(std::string_view pattern) {
  int status = 0;
  return compile(pattern, status) != nullptr;
}

void Regex::for_each_match(std::string_view text, MatchVisitor visit) const {
  thread_local Matcher matcher;
  uint64_t budget = kBudget + kBudgetPerByte * text.size();
  std::optional<size_t> previous_end;
  for (size_t at = 0; at <= text.size();) {
    const int status = matcher.match(program_->code.get(), text, at, budget);
    if (status < PCRE2_ERROR_NOMATCH) {
      throw Error(program_->file_name, fmt::format("a pattern runs away on this text ({})", describe(status)),
                  "simplify the pattern, or check where the file came from");
    }
    if (status != PCRE2_ERROR_NOMATCH) {
      const auto [start, end] = matcher.bounds();
      if (end != previous_end) visit(start, end);  // an empty match does not count right after another match
      previous_end = end;
      if (end > at) {
        at = end;
        continue;
      }
    }
    at += at < text.size() ? utf8_length(text[at]) : 1;
  }
}

}  // namespace bitfold
