#include "base/progress.h"

#include <algorithm>
#include <utility>

namespace bitfold {

Reporter& Reporter::silent() {
  static Reporter reporter;
  return reporter;
}

Progress::Progress(Reporter& reporter, std::string activity, uint64_t total, uint64_t already_done)
    : reporter_(reporter),
      activity_(std::move(activity)),
      total_(total),
      already_done_(already_done),
      done_(already_done) {}

Progress::~Progress() { reporter_.on_activity_end(); }

void Progress::advance(uint64_t amount) {
  constexpr double kReportInterval = 0.2;
  const std::scoped_lock lock(mutex_);
  done_ = std::min(done_ + amount, total_);
  const double elapsed = stopwatch_.seconds();
  if (elapsed - last_report_ < kReportInterval) return;
  last_report_ = elapsed;
  const double remaining = done_ > already_done_ ? elapsed * static_cast<double>(total_ - done_) /
                                                       static_cast<double>(done_ - already_done_)
                                                 : -1;
  reporter_.on_progress({activity_, done_, total_, elapsed, remaining});
}

}  // namespace bitfold
