#include <algorithm>

#include <fmt/core.h>

#include "base/files/public_name.h"
#include "base/files/sha256.h"
#include "base/function_ref.h"
#include "base/strings.h"
#include "jobs/compare/compare_chart.h"
#include "jobs/compare/compare_layers.h"
#include "jobs/compare/compare_report.h"
#include "jobs/compare/sample_answers.h"

namespace bitfold {
namespace {

// Text that is not spelled out here passes through `escape_html`. The policy is a second line of defence.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #57606a; --rule: #e1e4e8;
  --c0: #0b62c4; --c1: #b85400; --c2: #14793a; --c3: #c21f3a; --c4: #7a3fd0; --c5: #05777f; --c6: #b52c93; --c7: #756400 }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14171c; --ink: #e6e9ee; --faint: #9da7b3; --rule: #2c323b;
    --c0: #6cb0ff; --c1: #ffa24d; --c2: #5ed07f; --c3: #ff7d8a; --c4: #be9cff; --c5: #4fd3d9; --c6: #f78fdc; --c7: #dbcb55 }
}
body { background: var(--paper); color: var(--ink); font: 15px/1.5 system-ui, sans-serif; max-width: 1040px;
  margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 2em 0 0 }
p { color: var(--faint); margin: .3em 0; overflow-wrap: anywhere }
.wide { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid var(--rule); padding: .35em .55em; text-align: left; white-space: nowrap }
.r { text-align: right }
.failure { white-space: normal; overflow-wrap: anywhere; color: var(--faint) }
.name { font: 12px ui-monospace, monospace; white-space: normal }
svg { display: block; min-width: 720px; font-size: 12px }
text { fill: var(--faint) }
text.name, .filled { fill: currentColor }
.middle { text-anchor: middle }
.end { text-anchor: end }
path, polyline { fill: none }
.grid { stroke: var(--rule) }
.axis, .landmark { stroke: var(--faint) }
.landmark { stroke-dasharray: 6 4 }
.leader { stroke: currentColor; stroke-dasharray: 1 3 }
circle, polyline { stroke: currentColor; stroke-width: 1.8; stroke-linejoin: round }
.hollow { fill: none }
.frontier { stroke: var(--faint); stroke-width: 1.2 }
.advice { color: var(--ink); font-size: 1.15em }
pre { border-left: 3px solid var(--rule); padding: .3em .8em; white-space: pre-wrap; overflow-wrap: anywhere }
h3 { font-size: 1em; margin: 1em 0 0 }
.answer { white-space: pre-wrap; overflow-wrap: anywhere; width: 75% }
.c0 { color: var(--c0) } .c1 { color: var(--c1) } .c2 { color: var(--c2) } .c3 { color: var(--c3) }
.c4 { color: var(--c4) } .c5 { color: var(--c5) } .c6 { color: var(--c6) } .c7 { color: var(--c7) }
</style>
)";

std::string table_html(const std::vector<TableRow>& rows) {
  std::string html = "<div class=\"wide\"><table>\n";
  for (size_t row = 0; row < rows.size(); ++row) {
    const TableRow& cells = rows[row];
    html += "<tr>";
    for (size_t i = 0; i < cells.size(); ++i) {
      std::string attributes = CompareReport::kAlignment[i] == 'r' ? R"( class="r")" : "";
      if (i == 0 && row > 0) {
        attributes =
            row == 1 ? R"( class="name")" : fmt::format(R"( class="name c{}")", (row - 2) % Chart::kColours);
      } else if (cells.size() < rows.front().size()) {
        attributes = fmt::format(R"( class="failure" colspan="{}")", rows.front().size() - 1);
      }
      html += fmt::format("<{0}{1}>{2}</{0}>", row == 0 ? "th" : "td", attributes, escape_html(cells[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

/// One for each candidate that was measured.
std::vector<Chart::Series> series_of(const CompareResult& result,
                                     FunctionRef<void(const Measures&, Chart::Series&)> fill) {
  std::vector<Chart::Series> series;
  for (size_t i = 1; i < result.rows.size(); ++i) {
    const CompareRow& row = result.rows[i];
    if (row.measures) fill(*row.measures, series.emplace_back(Chart::Series{row.name, i - 1}));
  }
  return series;
}

/// The source has no divergence, and so no place on a logarithmic axis: it is a line.
Chart quality_chart(const CompareResult& result, std::string x_title, double (*x_of)(const Measures&),
                    bool Measures::* unbeaten) {
  const auto fill = [&](const Measures& measures, Chart::Series& series) {
    series.points = {{x_of(measures), measures.loss()}};
    series.is_filled = measures.*unbeaten;
  };
  const CompareRow& source = result.rows.front();
  return {
      .x_title = std::move(x_title),
      .y_title = source.measures->states ? "relative error of hidden states" : "KL divergence, nats a token",
      .series = series_of(result, fill),
      .landmark = Chart::Landmark{source.name, x_of(*source.measures)},
      .has_frontier = true};
}

Chart layer_chart(const CompareResult& result) {
  const auto fill = [](const Measures& measures, Chart::Series& series) {
    for (const double error : measures.layer_errors) {
      series.points.push_back({static_cast<double>(series.points.size()), 100 * error});
    }
  };
  return {
      .x_title = "layer", .y_title = "relative error, %", .series = series_of(result, fill), .counts = true};
}

std::string section(std::string_view title, std::string_view caption, const Chart& chart) {
  return fmt::format("<h2>{}</h2>\n<p>{}</p>\n<div class=\"wide\">{}</div>\n", title, caption, chart.svg());
}

std::string answers_html(const CompareResult& result) {
  const size_t count = result.rows.front().measures->answers.size();
  std::string html =
      count > 0 ? "<h2>Sample answers</h2>\n<p>The start of each row's greedy answer.</p>\n" : "";
  for (size_t question = 0; question < count; ++question) {
    html += fmt::format("<h3>{}</h3>\n<table>\n", escape_html(kSampleQuestions[question]));
    for (const CompareRow& row : result.rows) {
      if (!row.measures || row.measures->answers.size() <= question) continue;
      std::vector<std::string> lines;
      for (const std::string_view line : split(trim(row.measures->answers[question]), '\n'))
        lines.push_back(escape_html(line));
      html += fmt::format(R"(<tr><td class="name">{}</td><td class="answer">{}</td></tr>)",
                          escape_html(row.name), join(lines, "\n")) +
              '\n';
    }
    html += "</table>\n";
  }
  return html;
}

/// The page's end, which shows whether anyone has edited the rest.
std::string seal_of(std::string_view page) { return fmt::format("<!-- {} -->\n</html>\n", sha256_of(page)); }

}  // namespace

bool CompareReport::is_page(const fs::path& file) {
  const MappedFile mapped(file);
  const std::string_view page(reinterpret_cast<const char*>(mapped.bytes().data()), mapped.bytes().size());
  const size_t seal_size = seal_of("").size();
  if (!page.starts_with(kHead.substr(0, kHead.find('\n'))) || page.size() < seal_size) return false;
  return page.ends_with(seal_of(page.substr(0, page.size() - seal_size)));
}

std::string CompareReport::html() const {
  std::string page = fmt::format("{0}<title>{1}: methods compared</title>\n<h1>{1}</h1>\n", kHead,
                                 escape_html(public_name(model)));
  const auto add_command = [&](const std::string& line) {
    if (!line.empty()) page += "<pre>" + escape_html(line) + "</pre>\n";
  };
  page += "<p class=\"advice\">" + escape_html(recommendation()) + "</p>\n";
  add_command(recommended_command(Paths::Public));
  page += table_html(table());
  for (const std::string& caption : captions()) page += "<p>" + escape_html(caption) + "</p>\n";

  const auto megabytes = [](const Measures& measures) {
    return static_cast<double>(measures.size_bytes) / 1e6;
  };
  const auto speed = [](const Measures& measures) { return measures.speeds.decisive(); };
  page += section("Quality against size",
                  "Lower and further left is better. The line joins those that are unbeaten.",
                  quality_chart(result, "size on disk, MB", megabytes, &Measures::unbeaten_on_size));
  page += section("Speed against quality",
                  "Lower and further right is better. The line joins those that are unbeaten.",
                  quality_chart(result, "tokens a second", speed, &Measures::unbeaten_on_speed));
  page +=
      section("Error by layer",
              fmt::format("The error in what each layer adds to a token's state, when given the source's own "
                          "input, over the first {} tokens at most.",
                          LayerProbe::kTokens),
              layer_chart(result));
  page += answers_html(result) + "<h2>To measure it again</h2>\n";
  add_command(command);
  return page + seal_of(page);
}

}  // namespace bitfold
