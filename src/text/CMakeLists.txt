pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

target_sources(bitfold PRIVATE
  added_tokens.cpp
  bpe.cpp
  byte_level.cpp
  chat_template.cpp
  detokenizer.cpp
  jinja/budget.cpp
  jinja/expression_parser.cpp
  jinja/filters.cpp
  jinja/interpreter.cpp
  jinja/letter_case.cpp
  jinja/lexer.cpp
  jinja/library.cpp
  jinja/methods.cpp
  jinja/operators.cpp
  jinja/parser.cpp
  jinja/printing.cpp
  jinja/python_text.cpp
  jinja/sequence_filters.cpp
  jinja/template.cpp
  jinja/traced_text.cpp
  jinja/value.cpp
  normalizer.cpp
  oniguruma.cpp
  pattern.cpp
  post_processor.cpp
  pre_tokenizer.cpp
  regex.cpp
  steps.cpp
  tokenizer.cpp
  unicode.cpp
  vocabulary.cpp)
target_link_libraries(bitfold PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
