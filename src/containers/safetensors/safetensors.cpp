#include "containers/safetensors/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <tuple>

#include <fmt/core.h>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "base/files/model_file.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kLengthBytes = 8;
constexpr size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxNameBytes = 1024;
constexpr size_t kMaxAxes = 16;
/// No data backs an empty tensor's axes, yet code may loop over them.
constexpr size_t kMaxBytesOfEmptyAxes = size_t{1} << 26;
constexpr std::string_view kDownloadFix = "download or copy the file again";

std::string_view header_text(const MappedFile& file) {
  const std::string_view contents(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  const std::string path = file.path().string();
  refuse_lfs_pointer(contents, path);
  if (contents.size() <= kLengthBytes) {
    throw Error(path, fmt::format("it is cut short at {} bytes", contents.size()), kDownloadFix);
  }
  uint64_t length = 0;
  std::memcpy(&length, contents.data(), kLengthBytes);
  const std::string_view header = contents.substr(kLengthBytes, length);
  if (length > kMaxHeaderBytes || !trim(header).starts_with('{')) {
    throw Error(path, "it is not a safetensors file", "use the model's .safetensors weights");
  }
  if (header.size() < length) {
    throw Error(path, "it is cut short inside its header", kDownloadFix);
  }
  return header;
}

TensorSpec read_spec(const std::string& name, const JsonView& entry) {
  const JsonView dtype_entry = entry.at("dtype");
  const std::optional<DType> dtype = parse_dtype(dtype_entry.string());
  if (!dtype) {
    dtype_entry.fail(fmt::format("is {}, which is not supported", dtype_entry.string()),
                     "use a BF16, F16 or F32 model");
  }
  if (name.size() > kMaxNameBytes) {
    throw Error(entry.origin(), fmt::format("a tensor's name is longer than {} bytes", kMaxNameBytes),
                kDownloadFix);
  }
  TensorSpec spec{name, *dtype, {}};
  size_t bits = dtype_bits(*dtype);
  bool overflows = false;
  for (const JsonView& axis : entry.at("shape").items()) {
    spec.shape.push_back(axis.count());
    overflows |= __builtin_mul_overflow(bits, std::max<size_t>(axis.count(), 1), &bits);
  }
  if (overflows || spec.shape.size() > kMaxAxes ||
      (spec.elements() == 0 && bits / 8 > kMaxBytesOfEmptyAxes)) {
    entry.fail("has an impossibly large shape", kDownloadFix);
  }
  if (spec.elements() > 0 && bits % 8 != 0) entry.fail("does not fill a whole number of bytes", kDownloadFix);
  return spec;
}

size_t read_offset(const TensorSpec& spec, const JsonView& entry, size_t data_size) {
  const std::vector<JsonView> range = entry.at("data_offsets").items();
  if (range.size() != 2 || range[1].count() < range[0].count() ||
      range[1].count() - range[0].count() != spec.byte_size()) {
    entry.fail(fmt::format("has offsets that do not span the {} bytes of its shape", spec.byte_size()),
               kDownloadFix);
  }
  if (range[1].count() > data_size) {
    entry.fail(
        fmt::format("ends at data byte {}, but the file is cut short at {}", range[1].count(), data_size),
        kDownloadFix);
  }
  return range[0].count();
}

}  // namespace

std::vector<Tensor> read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view header = header_text(*file);
  const std::span<const std::byte> data = file->bytes().subspan(kLengthBytes + header.size());

  std::vector<Tensor> tensors;
  for (const auto& [name, entry] : JsonView::parse(header, path.string()).members()) {
    if (name == "__metadata__") continue;
    TensorSpec spec = read_spec(name, entry);
    const size_t offset = read_offset(spec, entry, data.size());
    tensors.push_back({std::move(spec), file, data.data() + offset});
  }
  std::ranges::sort(tensors, {}, [](const Tensor& tensor) {
    return std::tuple(tensor.data, tensor.byte_size(), std::string_view(tensor.name));
  });
  for (size_t i = 1; i < tensors.size(); ++i) {
    const Tensor& previous = tensors[i - 1];
    if (tensors[i].data < previous.data + previous.byte_size()) {
      tensors[i].fail("overlaps " + previous.name, kDownloadFix);
    }
  }
  return tensors;
}

std::map<std::string, std::string> read_safetensors_metadata(const fs::path& path) {
  std::map<std::string, std::string> metadata;
  const JsonView header = JsonView::parse(header_text(MappedFile(path)), path.string());
  if (const std::optional<JsonView> strings = header.find("__metadata__")) {
    for (const auto& [key, value] : strings->members()) metadata[key] = value.string();
  }
  return metadata;
}

FileLayout lay_out_safetensors(const std::vector<TensorSpec>& tensors) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  // The format allows no gaps, so only this order aligns each tensor as far as its size does. Loaders use
  // them in place, and torch's int8 product for AVX-512 crashes on weights that are not aligned.
  std::ranges::sort(order, {}, [&](size_t i) {
    const int alignment = std::countr_zero(tensors[i].byte_size() | kCacheLine);
    return std::tuple(-alignment, tensors[i].dtype, std::string_view(tensors[i].name));
  });

  FileLayout layout{.offsets = std::vector<uint64_t>(tensors.size())};
  std::string json = R"({"__metadata__":{"format":"pt"})";  // transformers 4 refuses a file without it
  uint64_t end = 0;
  for (const size_t i : order) {
    const TensorSpec& tensor = tensors[i];
    layout.offsets[i] = end;
    end += tensor.byte_size();
    json += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", Json(tensor.name).dump(),
                        dtype_name(tensor.dtype), Json(tensor.shape).dump(), layout.offsets[i], end);
  }
  json += '}';

  // Starting the data on a cache line lets the kernels read dense weights in place at full speed.
  json.resize(round_up(kLengthBytes + json.size(), kCacheLine) - kLengthBytes, ' ');
  const uint64_t length = json.size();
  layout.header = std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + json;
  for (uint64_t& offset : layout.offsets) offset += layout.header.size();
  layout.file_size = layout.header.size() + end;
  return layout;
}

}  // namespace bitfold
