#include "jobs/compare/compare_report.h"

#include <fmt/core.h>

#include "base/files/public_name.h"
#include "base/json/json.h"
#include "base/strings.h"

namespace bitfold {
namespace {

/// A row that failed has the same keys, all null.
Json row_json(const CompareRow& row) {
  const Measures measures = row.measures.value_or(Measures{});
  Json figures = {{"size_bytes", measures.size_bytes},
                  {"bits_per_weight", measures.bits_per_weight},
                  {"perplexity", measures.perplexity},
                  {"kl", measures.kl},
                  {"top1_agreement", measures.top1_agreement},
                  {"prefill_tokens_per_s", measures.speeds.prefill_tokens_per_s},
                  {"decode_tokens_per_s", measures.speeds.decode_tokens_per_s},
                  {"compress_seconds", measures.compress_seconds},
                  {"calibrated", measures.calibrated},
                  {"unbeaten_on_size", measures.unbeaten_on_size},
                  {"unbeaten_on_speed", measures.unbeaten_on_speed},
                  {"layer_errors", measures.layer_errors},
                  {"notes", measures.notes},
                  {"answers", measures.answers}};
  if (measures.states) {
    figures.update({{"perplexity", nullptr},
                    {"kl", nullptr},
                    {"top1_agreement", nullptr},
                    {"relative_error", measures.states->relative_error},
                    {"cosine", measures.states->cosine}});
  }
  if (!row.measures) {
    for (Json& figure : figures) figure = nullptr;
  }
  Json json = {{"method", row.name}, {"error", row.measures ? Json() : Json(row.failure)}};
  json.update(figures);
  return json;
}

TableRow row_cells(const CompareRow& row) {
  if (!row.measures) return {row.name, "failed: " + row.failure};
  const Measures& measures = *row.measures;
  std::vector<std::string> marks;
  if (measures.unbeaten_on_size) marks.emplace_back("size");
  if (measures.unbeaten_on_speed) marks.emplace_back("speed");
  return {row.name,
          format_bytes(measures.size_bytes),
          fmt::format("{:.2f}", measures.bits_per_weight),
          measures.states ? "" : fmt::format("{:.2f}", measures.perplexity),
          fmt::format("{:.4f}", measures.loss()),
          measures.states ? fmt::format("{:.5f}", measures.states->cosine)
                          : fmt::format("{:.1f}%", 100 * measures.top1_agreement),
          fmt::format("{:.0f}", measures.speeds.prefill_tokens_per_s),
          fmt::format("{:.1f}", measures.speeds.decode_tokens_per_s),
          measures.compress_seconds > 0 ? format_duration(measures.compress_seconds) : "",
          join(marks)};
}

}  // namespace

Json CompareReport::json() const {
  Json rows = Json::array();
  for (const CompareRow& row : result.rows) rows.push_back(row_json(row));
  const std::optional<size_t> best = recommend(result.rows);
  return {{"rows", rows},
          {"recommended", best ? Json(result.rows[*best].name) : Json()},
          {"tokens", result.scored_tokens},
          {"context", result.context},
          {"calibration_tokens", result.calibration_tokens},
          {"calibration_seconds", result.calibration_seconds},
          {"prompt_tokens", result.benchmark.prompt_tokens},
          {"generated_tokens", result.benchmark.generated_tokens},
          {"isa", isa_name(result.isa)},
          {"threads", result.threads},
          {"processor", result.processor}};
}

std::vector<TableRow> CompareReport::table() const {
  std::vector<TableRow> rows = {{"method", "size", "bits", has_logits() ? "perplexity" : "",
                                 has_logits() ? "KL" : "error", has_logits() ? "top-1" : "cosine", "prefill",
                                 "decode", "compress", "unbeaten on"}};
  for (const CompareRow& row : result.rows) rows.push_back(row_cells(row));
  return rows;
}

std::vector<std::string> CompareReport::captions() const {
  const std::string machine = result.device == Device::Cpu
                                  ? fmt::format("{} {} thread{}{}", result.threads, isa_name(result.isa),
                                                result.threads == 1 ? "" : "s",
                                                result.processor.empty() ? "" : " of " + result.processor)
                                  : "the GPU";
  std::vector<std::string> captions = {
      fmt::format("Quality is over {} tokens of {}; {} are against the first row.",
                  format_count(result.scored_tokens),
                  request.text.file ? request.text.file->filename().string() : "bitfold's own text",
                  has_logits() ? "KL, in nats a token, and top-1"
                               : "the relative error and the cosine of the final hidden states"),
      fmt::format("Speeds are tokens a second, for a prompt of {} and {} more, on {}.",
                  result.benchmark.prompt_tokens, result.benchmark.generated_tokens, machine),
      fmt::format("Unbeaten: no row loses less and is as small, or decodes as fast to within {:.0f}%.",
                  100 * kSpeedTolerance)};
  if (result.calibration_tokens > 0) {
    const std::optional<fs::path>& file = request.calibration.file;
    captions.push_back(
        fmt::format("The time of each calibrated row includes the {} spent once on {} tokens {}.",
                    format_duration(result.calibration_seconds), format_count(result.calibration_tokens),
                    file ? "of " + file->filename().string() : "that the model wrote itself"));
  }
  return captions;
}

std::string CompareReport::recommendation() const {
  const std::optional<size_t> best = recommend(result.rows);
  if (!best) return "";
  const Measures& measures = *result.rows[*best].measures;
  const char* loss = has_logits() ? "KL" : "error";
  return fmt::format(
      "Take {}, at {}: {}.", result.rows[*best].name, format_bytes(measures.size_bytes),
      measures.loss() <= kSlightLoss
          ? fmt::format("it is the smallest row whose {} is at most {}", loss, kSlightLoss)
          : fmt::format("it loses the least, though its {} is above {}, so consider a larger size", loss,
                        kSlightLoss));
}

std::string CompareReport::recommended_command(Paths paths) const {
  const std::optional<size_t> best = recommend(result.rows);
  if (!best || request.candidates[*best - 1].options.empty()) return "";
  const Candidate& candidate = request.candidates[*best - 1];
  std::string line =
      fmt::format("bitfold compress {} {}", shell_word(paths == Paths::Public ? public_name(model) : model),
                  candidate.method.format->info().name == "gguf" ? "OUT.gguf" : "OUT");
  for (const std::string& word : candidate.options) line += ' ' + shell_word(word);
  if (const std::optional<fs::path>& file = request.calibration.file)
    line +=
        " --calibration " + shell_word(paths == Paths::Public ? file->filename().string() : file->string());
  return line;
}

std::string CompareReport::text() const {
  std::string text = format_table(table(), kAlignment) + '\n';
  for (const std::string& caption : captions()) text += printable(caption) + '\n';
  if (const std::string advice = recommendation(); !advice.empty()) text += '\n' + printable(advice) + '\n';
  if (const std::string line = recommended_command(Paths::AsTyped); !line.empty())
    text += "  " + printable(line) + '\n';
  return text;
}

}  // namespace bitfold
