#pragma once

#include <optional>
#include <string>
#include <vector>

namespace bitfold {

/// `text` as the content of an element or a quoted attribute.
std::string escape_html(std::string_view text);

/// An SVG chart with a logarithmic y axis. Names stand in a column at its side, each joined to its series, so
/// they cannot collide however the points lie. The page's style sheet gives the colours.
struct Chart {
  struct Point {
    double x;
    double y;
  };
  /// One point is a dot, and more are a line. Points with no place on the axis are left out.
  struct Series {
    std::string name;
    size_t colour;
    std::vector<Point> points;
    bool is_filled = true;
  };
  /// A named vertical line.
  struct Landmark {
    std::string name;
    double x;
  };

  static constexpr size_t kColours = 8;

  std::string x_title;
  std::string y_title;
  std::vector<Series> series;
  std::optional<Landmark> landmark;
  /// The x axis counts, so its ticks are whole and it ends at the last point.
  bool counts = false;
  /// A line joins the filled dots.
  bool has_frontier = false;

  std::string svg() const;
};

}  // namespace bitfold
