// A GGUF's keys and values. They are kept as they are encoded, so an unread vocabulary costs nothing.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold::gguf {

/// Little-endian fields of a stranger's file. Reading past the end throws.
class Cursor {
 public:
  Cursor(std::string_view bytes, std::string_view origin) : rest_(bytes), origin_(origin) {}

  std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t count, size_t each = 1);
  std::string_view string() { return take(read<uint64_t>()); }

  template <class T>
  T read() {
    T value;
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::string_view rest_;
  std::string_view origin_;
};

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}
void append_string(std::string& bytes, std::string_view text);

/// Every accessor checks the type, and fails with the file and the key. A key that is absent fails too.
class Metadata {
 public:
  /// `origin` names the file in errors.
  explicit Metadata(std::string origin) : origin_(std::move(origin)) {}

  const std::string& origin() const { return origin_; }
  /// In the file's order.
  const std::vector<std::string>& keys() const { return keys_; }
  bool has(const std::string& key) const { return values_.contains(key); }
  bool is_array(const std::string& key) const;

  /// A number of any type, or a boolean.
  double number(const std::string& key) const;
  double number_or(const std::string& key, double fallback) const {
    return has(key) ? number(key) : fallback;
  }
  /// A whole number from 0 to 2^32.
  size_t count(const std::string& key) const;
  size_t count_or(const std::string& key, size_t fallback) const { return has(key) ? count(key) : fallback; }
  std::string_view string(const std::string& key) const;
  std::string string_or(const std::string& key, std::string_view fallback) const {
    return std::string(has(key) ? string(key) : fallback);
  }
  std::vector<double> numbers(const std::string& key) const;
  std::vector<std::string_view> strings(const std::string& key) const;

  /// llama.cpp insists on each key's type.
  void set_count(const std::string& key, size_t value);
  void set_integer(const std::string& key, int32_t value);
  void set_float(const std::string& key, double value);
  void set_boolean(const std::string& key, bool value);
  void set_string(const std::string& key, std::string_view value);
  void set_strings(const std::string& key, std::span<const std::string> values);
  void set_floats(const std::string& key, std::span<const float> values);
  void set_integers(const std::string& key, std::span<const int32_t> values);
  void set_bytes(const std::string& key, std::string_view values);
  void set_booleans(const std::string& key, const std::vector<bool>& values);
  void copy(const Metadata& source, const std::string& key) { set(key, source.at(key)); }

  void read_entry(Cursor& cursor);
  void append_to(std::string& bytes) const;

  /// `cause` starts with a verb.
  [[noreturn]] void fail(const std::string& key, std::string_view cause) const;
  /// The same for a file that may be sound: it throws Unsupported.
  [[noreturn]] void refuse(const std::string& key, std::string_view cause) const;

 private:
  const std::string& at(const std::string& key) const;
  void set(const std::string& key, std::string encoded);

  std::string origin_;
  std::vector<std::string> keys_;
  /// Each with its type in front.
  std::map<std::string, std::string> values_;
};

}  // namespace bitfold::gguf
