#pragma once

#include <list>
#include <string>

#include "model/decoder.h"

namespace bitfold {

/// Keeps what a model has read of recent texts, for others that start alike. Its sequences share their pages
/// with one another and with those in use. The least recently used go first.
class PrefixCache {
 public:
  /// The part of a text that may come from the cache.
  struct Query {
    std::span<const Token> start;
    /// Of the whole text.
    size_t length;
    /// Texts share only with those of the same scope.
    std::string_view scope;
  };

  struct Match {
    /// It holds as much of the start as any kept text can give, which may be nothing.
    Sequence sequence;
    /// The most tokens that a kept text has in common with it. A cache that forgets may give fewer.
    size_t common = 0;
  };

  /// `bytes` bounds all of the decoder's caches, whether kept here or in use.
  PrefixCache(const Decoder& decoder, size_t bytes, size_t most_texts)
      : decoder_(decoder), bytes_(bytes), most_texts_(most_texts) {}

  bool is_on() const { return most_texts_ > 0; }
  Match find(const Query& query);
  void keep(const Sequence& sequence, std::string_view scope);
  /// Lets go of texts until `more` bytes fit. False if they still do not.
  bool make_room(size_t more);

 private:
  struct Entry {
    Sequence sequence;
    std::string scope;
  };

  const Decoder& decoder_;
  size_t bytes_;
  size_t most_texts_;
  /// The most recently used is first.
  std::list<Entry> entries_;
};

/// The most that a sequence's cache can grow by in a run of `tokens`, which first copies a shared page.
inline size_t growth_of(const Decoder& decoder, size_t tokens) {
  return decoder.cache_bytes(tokens) + decoder.cache_bytes(1);
}

}  // namespace bitfold
