#include "containers/gguf/metadata.h"

#include <array>
#include <cmath>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold::gguf {
namespace {

// NOLINTNEXTLINE(performance-enum-size): files store it in 32 bits
enum class Kind : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };
/// 0 for those with a length in front.
constexpr std::array<size_t, 13> kKindBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

constexpr size_t kLongestKey = 1024;
constexpr uint64_t kLongestArray = uint64_t{1} << 22;

size_t size_of(Kind kind) { return kKindBytes[static_cast<size_t>(kind)]; }

Kind read_kind(Cursor& cursor) {
  const auto kind = cursor.read<uint32_t>();
  if (kind >= kKindBytes.size()) cursor.fail(fmt::format("a value has the unknown type {}", kind));
  return static_cast<Kind>(kind);
}

void skip_value(Cursor& cursor) {
  Kind kind = read_kind(cursor);
  uint64_t count = 1;
  if (kind == Kind::Array) {
    kind = read_kind(cursor);
    count = cursor.read<uint64_t>();
    if (kind == Kind::Array) cursor.fail("it has an array of arrays");
    if (count > kLongestArray)
      cursor.fail(fmt::format("an array has more than {} items", format_count(kLongestArray)));
  }
  if (kind != Kind::String) {
    cursor.take(count, size_of(kind));
    return;
  }
  for (; count > 0; --count) cursor.string();
}

double read_number(Kind kind, Cursor& cursor) {
  switch (kind) {
    case Kind::I8:
      return cursor.read<int8_t>();
    case Kind::U16:
      return cursor.read<uint16_t>();
    case Kind::I16:
      return cursor.read<int16_t>();
    case Kind::U32:
      return cursor.read<uint32_t>();
    case Kind::I32:
      return cursor.read<int32_t>();
    case Kind::F32:
      return cursor.read<float>();
    case Kind::U64:
      return static_cast<double>(cursor.read<uint64_t>());
    case Kind::I64:
      return static_cast<double>(cursor.read<int64_t>());
    case Kind::F64:
      return cursor.read<double>();
    default:
      return cursor.read<uint8_t>();
  }
}

template <class... Fields>
std::string encode(Fields... fields) {
  std::string bytes;
  (append(bytes, fields), ...);
  return bytes;
}

template <class Stored, class Values>
std::string encode_array(Kind kind, const Values& values) {
  std::string bytes = encode(Kind::Array, kind, uint64_t{values.size()});
  for (const Stored value : values) append(bytes, value);
  return bytes;
}

}  // namespace

std::string_view Cursor::take(uint64_t count, size_t each) {
  if (count > rest_.size() / each) fail("its header is cut short");
  const std::string_view taken = rest_.substr(0, count * each);
  rest_.remove_prefix(taken.size());
  return taken;
}

void Cursor::fail(std::string_view cause) const {
  throw Error(origin_, cause, "download or convert the model again");
}

void append_string(std::string& bytes, std::string_view text) {
  append(bytes, uint64_t{text.size()});
  bytes += text;
}

const std::string& Metadata::at(const std::string& key) const {
  if (!has(key)) fail(key, "is missing");
  return values_.at(key);
}

bool Metadata::is_array(const std::string& key) const {
  return Cursor(at(key), origin_).read<Kind>() == Kind::Array;
}

double Metadata::number(const std::string& key) const {
  Cursor cursor(at(key), origin_);
  const Kind kind = read_kind(cursor);
  if (kind == Kind::Array) refuse(key, "differs by layer");
  if (kind == Kind::String) fail(key, "should be a number");
  const double value = read_number(kind, cursor);
  if (!std::isfinite(value)) fail(key, "is not finite");
  return value;
}

size_t Metadata::count(const std::string& key) const {
  const double value = number(key);
  if (value < 0 || value > 0x1p32 || value != std::floor(value))
    fail(key, "should be a whole number from 0 to 2^32");
  return static_cast<size_t>(value);
}

std::string_view Metadata::string(const std::string& key) const {
  Cursor cursor(at(key), origin_);
  if (read_kind(cursor) != Kind::String) fail(key, "should be a string");
  return cursor.string();
}

std::vector<double> Metadata::numbers(const std::string& key) const {
  Cursor cursor(at(key), origin_);
  const Kind kind = read_kind(cursor) == Kind::Array ? read_kind(cursor) : Kind::String;
  if (kind == Kind::String) fail(key, "should be an array of numbers");
  std::vector<double> values(cursor.read<uint64_t>());
  for (double& value : values) {
    value = read_number(kind, cursor);
    if (std::isnan(value)) fail(key, "has a NaN");
  }
  return values;
}

std::vector<std::string_view> Metadata::strings(const std::string& key) const {
  Cursor cursor(at(key), origin_);
  if (read_kind(cursor) != Kind::Array || read_kind(cursor) != Kind::String)
    fail(key, "should be an array of strings");
  std::vector<std::string_view> values(cursor.read<uint64_t>());
  for (std::string_view& value : values) value = cursor.string();
  return values;
}

void Metadata::set(const std::string& key, std::string encoded) {
  if (values_.insert_or_assign(key, std::move(encoded)).second) keys_.push_back(key);
}

void Metadata::set_count(const std::string& key, size_t value) {
  set(key, encode(Kind::U32, static_cast<uint32_t>(value)));
}
void Metadata::set_integer(const std::string& key, int32_t value) { set(key, encode(Kind::I32, value)); }
void Metadata::set_float(const std::string& key, double value) {
  set(key, encode(Kind::F32, static_cast<float>(value)));
}
void Metadata::set_boolean(const std::string& key, bool value) { set(key, encode(Kind::Bool, value)); }

void Metadata::set_string(const std::string& key, std::string_view value) {
  std::string bytes = encode(Kind::String);
  append_string(bytes, value);
  set(key, std::move(bytes));
}

void Metadata::set_strings(const std::string& key, std::span<const std::string> values) {
  std::string bytes = encode(Kind::Array, Kind::String, uint64_t{values.size()});
  for (const std::string& value : values) append_string(bytes, value);
  set(key, std::move(bytes));
}

void Metadata::set_floats(const std::string& key, std::span<const float> values) {
  set(key, encode_array<float>(Kind::F32, values));
}
void Metadata::set_integers(const std::string& key, std::span<const int32_t> values) {
  set(key, encode_array<int32_t>(Kind::I32, values));
}
void Metadata::set_bytes(const std::string& key, std::string_view values) {
  set(key, encode_array<char>(Kind::U8, values));
}
void Metadata::set_booleans(const std::string& key, const std::vector<bool>& values) {
  set(key, encode_array<bool>(Kind::Bool, values));
}

void Metadata::read_entry(Cursor& cursor) {
  const std::string_view key = cursor.string();
  if (key.size() > kLongestKey) cursor.fail(fmt::format("a key has more than {} bytes", kLongestKey));
  if (has(std::string(key))) fail(std::string(key), "comes twice");
  const std::string_view start = cursor.rest();
  skip_value(cursor);
  set(std::string(key), std::string(start.substr(0, start.size() - cursor.rest().size())));
}

void Metadata::append_to(std::string& bytes) const {
  for (const std::string& key : keys_) {
    append_string(bytes, key);
    bytes += values_.at(key);
  }
}

void Metadata::fail(const std::string& key, std::string_view cause) const {
  throw Error(origin_, fmt::format("key {} {}", printable(key), cause),
              "download or convert the model again");
}

void Metadata::refuse(const std::string& key, std::string_view cause) const {
  throw Unsupported(origin_, printable(fmt::format("key {} {}, which bitfold cannot follow", key, cause)),
                    "run this file with llama.cpp");
}

}  // namespace bitfold::gguf
