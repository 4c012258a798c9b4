#include "containers/gguf/pre_tokenizers.h"

namespace bitfold::gguf {

std::span<const PreTokenizer> pre_tokenizers() {
  static const std::vector<PreTokenizer> all = [] {
    const std::string contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
    const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
    const auto words = [&](const std::string& digits) {
      return contractions + '|' + lead + R"(\p{L}+|)" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|)" + spaces;
    };
    const auto cased_words = [&](const std::string& ending, const std::string& digits) {
      const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
      const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
      return lead + upper + '*' + lower + '+' + ending + '|' + lead + upper + '+' + lower + '*' + ending +
             '|' + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|)" + spaces;
    };
    const std::string three_digits = R"(\p{N}{1,3})";
    const std::string marked_words =
        contractions + '|' + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)" + spaces;
    return std::vector<PreTokenizer>{
        {"gpt-2 phi-2 mpt olmo jais exaone4 trillion granite-docling", {kGpt2Pattern}},
        {"smollm starcoder refact command-r codeshell exaone minerva-7b", {kDigitPattern, kGpt2Pattern}},
        {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2",
         .patterns = {words(three_digits)},
         .ignores_merges = true,
         .adds_bos = true},
        {"dbrx smaug-bpe", {words(three_digits)}},
        {.names = "qwen2 deepseek-r1-qwen megrez", .patterns = {words(kDigitPattern)}, .composes = true},
        {"stablelm2", {words(kDigitPattern)}},
        {.names = "qwen35", .patterns = {marked_words}, .composes = true},
        {.names = "tekken pixtral",
         .patterns = {cased_words("", kDigitPattern)},
         .ignores_merges = true,
         .adds_bos = true},
        {"gpt-4o llama4", {cased_words(contractions + '?', three_digits)}},
    };
  }();
  return all;
}

}  // namespace bitfold::gguf
