// Each of our parsers as a function of bytes, with what uses its result.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold::fuzz {

class Target {
 public:
  virtual ~Target() = default;

  /// Inputs that are accepted.
  virtual std::vector<std::string> seeds() const = 0;
  /// Whether the input was accepted. Any exception but Error escapes, and is a finding.
  virtual bool run(std::string_view input) = 0;
  /// Where JSON starts in an input, or npos.
  virtual size_t json_offset() const = 0;
};

/// "safetensors", "tokenizer", "template", and each method, for its manifests or its header.
std::vector<std::string> target_names();
std::unique_ptr<Target> make_target(const std::string& name);

/// Replaces, removes or repeats one value. Empty if `text` is not JSON.
std::string mutate_json(std::string_view text, unsigned seed);

}  // namespace bitfold::fuzz
