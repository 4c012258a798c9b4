#include "jobs/compare/compare_chart.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/strings.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

// In pixels. Names are set in a monospaced font, so the longest is known to fit.
constexpr double kWidth = 960;
constexpr double kLeft = 76;
constexpr double kRight = 630;
constexpr double kNamesLeft = 664;
constexpr double kTop = 28;
constexpr double kBelow = 48;
constexpr double kLeastHeight = 280;
constexpr double kLineHeight = 17;
constexpr size_t kLongestName = 38;

/// Maps values, or their logarithms, to pixels.
struct Axis {
  double low;
  double high;
  double from;
  double to;

  double operator()(double value) const { return from + (to - from) * (value - low) / (high - low); }
};

/// 1, 2 or 5 times a power of ten, for about six ticks.
double tick_step(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 7)));
  for (const double factor : {1, 2, 5}) {
    if (range / (factor * power) <= 7) return factor * power;
  }
  return 10 * power;
}

std::string shortened(std::string name) {
  if (name.size() <= kLongestName) return name;
  size_t end = kLongestName - 1;
  while (end > 0 && is_continuation(name[end])) --end;
  return name.substr(0, end) + "…";
}

/// Moves ascending heights apart, as little as it takes, within [top, bottom].
std::vector<double> spread(std::vector<double> heights, double top, double bottom) {
  struct Run {
    double sum;  ///< of where each member would have the run start
    size_t count;
    double start(double least, double most) const {
      return std::max(least, std::min(sum / static_cast<double>(count), most - extent() + kLineHeight));
    }
    double extent() const { return kLineHeight * static_cast<double>(count); }
  };
  std::vector<Run> runs;
  for (const double height : heights) {
    Run run{height, 1};
    while (!runs.empty() && runs.back().start(top, bottom) + runs.back().extent() > run.start(top, bottom)) {
      const Run above = runs.back();
      runs.pop_back();
      run = {above.sum + run.sum - above.extent() * static_cast<double>(run.count), above.count + run.count};
    }
    runs.push_back(run);
  }
  heights.clear();
  for (const Run& run : runs) {
    for (size_t i = 0; i < run.count; ++i) {
      heights.push_back(run.start(top, bottom) + kLineHeight * static_cast<double>(i));
    }
  }
  return heights;
}

class Drawing {
 public:
  explicit Drawing(const Chart& chart) : chart_(chart), series_(chart.series) {
    for (Chart::Series& series : series_) {
      std::erase_if(series.points,
                    [](Chart::Point point) { return !std::isfinite(std::log(point.y) + point.x); });
    }
    std::erase_if(series_, [](const Chart::Series& series) { return series.points.empty(); });
    std::ranges::sort(series_, std::greater{},
                      [](const Chart::Series& series) { return series.points.back().y; });
    bottom_ = kTop + std::max(kLeastHeight, kLineHeight * static_cast<double>(series_.size()));
  }

  std::string finish() {
    if (series_.empty()) return "<p>There is nothing to draw.</p>\n";
    fit_axes();
    add(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} against {}">)", kWidth, bottom_ + kBelow,
        escape_html(chart_.y_title), escape_html(chart_.x_title));
    draw_axes();
    draw_names();
    if (chart_.has_frontier) draw_frontier();
    for (const Chart::Series& series : series_) draw(series);
    return svg_ + "</svg>\n";
  }

 private:
  template <class... Arguments>
  void add(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
    svg_ += fmt::format(pattern, std::forward<Arguments>(arguments)...) + '\n';
  }

  double height_of(double value) const { return y_(std::log10(value)); }

  void fit_axes() {
    constexpr double kMargin = 0.17;  // in decades: enough that a tick is always in view
    double widest = chart_.landmark ? chart_.landmark->x : 0;
    y_ = {HUGE_VAL, -HUGE_VAL, bottom_, kTop};
    for (const Chart::Series& series : series_) {
      for (const auto [x, y] : series.points) {
        widest = std::max(widest, x);
        y_.low = std::min(y_.low, std::log10(y) - kMargin);
        y_.high = std::max(y_.high, std::log10(y) + kMargin);
      }
    }
    x_ = {0, widest > 0 ? widest * (chart_.counts ? 1 : 1.08) : 1, kLeft, kRight};
  }

  void draw_axes() {
    const double step = std::max(tick_step(x_.high), chart_.counts ? 1.0 : 0.0);
    for (int tick = 0; tick * step <= x_.high; ++tick) {
      const double x = x_(tick * step);
      add(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", x, kTop, bottom_);
      add(R"(<text class="middle" x="{:.1f}" y="{}">{:g}</text>)", x, bottom_ + 18, tick * step);
    }
    const bool is_wide = y_.high - y_.low > 4;
    for (auto decade = static_cast<int>(std::floor(y_.low)); decade <= y_.high; ++decade) {
      for (const double factor : {1, 2, 5}) {
        const double value = factor * std::pow(10, decade);
        const double y = height_of(value);
        if (y < kTop || y > bottom_ || (is_wide && factor > 1)) continue;
        add(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y, kRight);
        add(R"(<text class="end" x="{}" y="{:.1f}">{:g}</text>)", kLeft - 8, y + 4, value);
      }
    }
    add(R"(<path class="axis" d="M{} {}V{}H{}"/>)", kLeft, kTop, bottom_, kRight);
    add(R"(<text class="middle" x="{}" y="{}">{}</text>)", (kLeft + kRight) / 2, bottom_ + 40,
        escape_html(chart_.x_title));
    add(R"svg(<text class="middle" transform="translate(14 {}) rotate(-90)">{} (log scale)</text>)svg",
        (kTop + bottom_) / 2, escape_html(chart_.y_title));
    if (const auto& landmark = chart_.landmark) {
      add(R"(<path class="landmark" d="M{:.1f} {}V{}"/>)", x_(landmark->x), kTop, bottom_);
      add(R"(<text class="middle" x="{:.1f}" y="{}">{}</text>)", x_(landmark->x), kTop - 8,
          escape_html(landmark->name));
    }
  }

  void draw_names() {
    std::vector<double> ends;
    ends.reserve(series_.size());
    for (const Chart::Series& series : series_) ends.push_back(height_of(series.points.back().y));
    const std::vector<double> places = spread(ends, kTop, bottom_);
    for (size_t i = 0; i < series_.size(); ++i) {
      const Chart::Series& series = series_[i];
      add(R"(<g class="c{}"><title>{}</title><path class="leader" d="M{:.1f} {:.1f}H{}L{} {:.1f}"/>)",
          series.colour % Chart::kColours, escape_html(series.name), x_(series.points.back().x), ends[i],
          kRight, kNamesLeft - 4, places[i]);
      add(R"(<text class="name" x="{}" y="{:.1f}">{}</text></g>)", kNamesLeft, places[i] + 4,
          escape_html(shortened(printable(series.name))));
    }
  }

  void draw_frontier() {
    std::string points;
    for (const Chart::Series& series : series_) {
      if (series.is_filled)
        points += fmt::format("{:.1f},{:.1f} ", x_(series.points[0].x), height_of(series.points[0].y));
    }
    add(R"(<polyline class="frontier" points="{}"/>)", points);
  }

  void draw(const Chart::Series& series) {
    add(R"(<g class="c{}"><title>{}</title>)", series.colour % Chart::kColours, escape_html(series.name));
    if (series.points.size() == 1) {
      add(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="5"/></g>)", series.is_filled ? "filled" : "hollow",
          x_(series.points[0].x), height_of(series.points[0].y));
      return;
    }
    std::string points;
    for (const auto [x, y] : series.points) points += fmt::format("{:.1f},{:.1f} ", x_(x), height_of(y));
    add(R"(<polyline points="{}"/></g>)", points);
  }

  const Chart& chart_;
  /// Those that have something to draw, from the top down.
  std::vector<Chart::Series> series_;
  double bottom_;
  Axis x_{};
  Axis y_{};
  std::string svg_;
};

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    escaped += contains("&<>\"'", {&letter, 1}) ? fmt::format("&#{};", int{letter}) : std::string{letter};
  }
  return escaped;
}

std::string Chart::svg() const { return Drawing(*this).finish(); }

}  // namespace bitfold
