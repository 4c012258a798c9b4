#include "text/jinja/budget.h"

#include <fmt/core.h>

#include "base/strings.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

constexpr size_t kAllocatorOverhead = 24;

}  // namespace

void fail(std::string cause) {
  throw Failure{std::move(cause), "check that the messages suit the template, or correct the template"};
}

void fail_syntax(std::string cause) { throw Failure{std::move(cause), "correct the template"}; }

void fail_unsupported(std::string_view what) {
  throw Failure{fmt::format("{} is not supported", what),
                "put a template that does without it in the model's chat_template.jinja",
                /*is_unsupported=*/true};
}

void fail_limit(std::string_view verb, size_t limit, std::string_view unit) {
  throw Failure{fmt::format("the template {} more than {} {}", verb, format_count(limit), unit),
                "check where the template came from, or shorten the conversation"};
}

std::string quoted(std::string_view text) {
  constexpr size_t kShownBytes = 300;
  return fmt::format("\"{}{}\"", Utf8Assembler().push(text.substr(0, kShownBytes), false),
                     text.size() > kShownBytes ? "..." : "");
}

void Budget::claim(size_t bytes) {
  if (current_ == nullptr) return;
  if (bytes > kMaxLiveBytes || bytes + kAllocatorOverhead > current_->bytes_left_) {
    fail_limit("needs", kMaxLiveBytes, "bytes of memory");
  }
  // A large block comes fresh from the kernel, and touching it costs several times as much as filling it.
  constexpr size_t kLargeBlock = 4'000'000;
  constexpr size_t kFreshBytesPerStep = 32;
  spend(1 + bytes / (bytes < kLargeBlock ? kCopiedBytesPerStep : kFreshBytesPerStep));
  current_->bytes_left_ -= bytes + kAllocatorOverhead;
}

void Budget::release(size_t bytes) noexcept {
  if (current_ != nullptr) current_->bytes_left_ += bytes + kAllocatorOverhead;
}

}  // namespace bitfold::jinja
