#include "bitfold/jobs.h"

#include <cmath>

#include "api/flags.h"
#include "api/loaded_model.h"
#include "api/reports.h"
#include "api/requests.h"
#include "base/json/json.h"
#include "jobs/locate.h"

namespace bitfold {
namespace {

Contents contents_of(const Summary& summary, const Json& json) {
  const Description& compressed = summary.compressed;
  return {compressed.method, compressed.modules.size(), compressed.bits_per_weight(), dump_json(json)};
}

}  // namespace

Contents compress(const std::string& source, const std::string& output, const Flags& flags,
                  Reporter& reporter) {
  const Options options = checked_options(flags, compress_options());
  Runtime runtime(runtime_options(options));
  const CompressResult result =
      compress(compress_request(source, output, options, reporter), runtime, reporter);
  return contents_of(result.summary, compression_json(result));
}

Contents inspect(const std::string& model, Reporter& reporter) {
  const Summary summary = inspect(locate_model(model, Need::Headers, reporter));
  return contents_of(summary, summary_json(summary));
}

Verdict verify(const std::string& model, const Flags& flags, Reporter& reporter) {
  const Options options = checked_options(flags, {{"", {source_option()}}, machine_options()});
  const Verification result = verify_named(model, options, reporter);
  return {result.problems, dump_json(verification_json(result))};
}

Score evaluate(const std::string& model, const std::string& text_file, const Flags& flags,
               Reporter& reporter) {
  Options options =
      checked_options(flags, {{"", scored_text_options()}, {"", {reference_option()}}, model_options()});
  options.add("MODEL", model);
  if (!text_file.empty()) options.add("--text", text_file);
  const ScoredText text = scored_text(options);
  LoadedModel loaded(options, reporter);
  const Evaluation result = loaded.evaluate(text, options.text("--reference"), reporter);
  return {result.perplexity.value_or(NAN),
          result.comparison ? std::optional(result.comparison->kl) : std::nullopt,
          dump_json(evaluation_json(result, text.context_for(loaded.decoder)))};
}

}  // namespace bitfold
