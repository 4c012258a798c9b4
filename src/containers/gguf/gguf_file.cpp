#include "containers/gguf/gguf_file.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "base/arithmetic.h"
#include "base/files/model_file.h"
#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold::gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;
constexpr size_t kDefaultAlignment = 32;

constexpr size_t kMaxHeaderBytes = 100'000'000;
constexpr uint64_t kMaxKeys = 4096;
constexpr uint64_t kMaxTensors = 65536;
constexpr size_t kMaxAxes = 4;
constexpr size_t kLongestName = 256;
constexpr uint64_t kMaxElements = uint64_t{1} << 40;

std::string_view text_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

void read_version(Cursor& cursor, const std::string& origin) {
  const auto version = cursor.read<uint32_t>();
  if (version == 2 || version == kVersion) return;
  if (version >> 24 == 2 || version >> 24 == kVersion) {
    throw Unsupported(origin, "it is a big-endian GGUF",
                      "convert it with the gguf package's gguf-convert-endian");
  }
  throw Unsupported(origin, fmt::format("it is GGUF version {}, and bitfold reads 2 and 3", version),
                    "convert the model again");
}

TensorInfo read_info(Cursor& cursor, const std::string& origin) {
  const std::string_view name = cursor.string();
  if (name.size() > kLongestName)
    cursor.fail(fmt::format("a tensor's name has more than {} bytes", kLongestName));
  const auto fail = [&](std::string_view cause) {
    cursor.fail(fmt::format("tensor {} {}", printable(name), cause));
  };
  const auto axes = cursor.read<uint32_t>();
  if (axes == 0 || axes > kMaxAxes) fail(fmt::format("has {} axes", axes));
  Shape shape(axes);
  uint64_t elements = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const auto size = cursor.read<uint64_t>();
    if (size == 0 || size > kMaxElements / elements) fail("is empty, or has more than 2^40 elements");
    shape[axis] = size;
    elements *= size;
  }
  const auto number = cursor.read<uint32_t>();
  const auto* type = std::ranges::find(
      kTypes, number, [](const TypeInfo& known) { return static_cast<uint32_t>(known.type); });
  if (type == kTypes.end()) {
    throw Unsupported(
        origin,
        fmt::format("tensor {} has type number {}, which bitfold does not read", printable(name), number),
        "use another quantization of the model");
  }
  if (shape.back() % type->block_columns != 0)
    fail(fmt::format("has rows that are not whole blocks of {}", type->name));
  return {std::string(name), type->type, std::move(shape)};
}

}  // namespace

bool has_gguf_name(const fs::path& path) { return ascii_lower(path.extension().string()) == ".gguf"; }

bool starts_as_gguf(const fs::path& file) { return text_of(MappedFile(file)).starts_with(kMagic); }

bool is_gguf(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || path.extension() == ".safetensors") return false;
  return has_gguf_name(path) || starts_as_gguf(path);
}

GgufFile::GgufFile(const fs::path& path)
    : file_(std::make_shared<const MappedFile>(path)), metadata_(path.string()) {
  const std::string_view header = text_of(*file_).substr(0, kMaxHeaderBytes);
  if (!header.starts_with(kMagic)) {
    refuse_lfs_pointer(header, path.string());
    throw Error(path.string(), "it does not start as a GGUF does", "download or convert the model again");
  }
  Cursor cursor(header.substr(kMagic.size()), metadata_.origin());
  read_version(cursor, metadata_.origin());
  tensor_count_ = cursor.read<uint64_t>();
  const auto keys = cursor.read<uint64_t>();
  if (tensor_count_ > kMaxTensors)
    cursor.fail(fmt::format("it lists more than {} tensors", format_count(kMaxTensors)));
  if (keys > kMaxKeys) cursor.fail(fmt::format("it lists more than {} keys", format_count(kMaxKeys)));
  for (uint64_t i = 0; i < keys; ++i) metadata_.read_entry(cursor);
  tensor_list_ = cursor.rest();
  file_->release(file_->bytes().first(header.size() - tensor_list_.size()));
}

std::vector<StoredTensor> GgufFile::read_tensors() const {
  const size_t alignment = metadata_.count_or("general.alignment", kDefaultAlignment);
  if (!std::has_single_bit(alignment)) metadata_.fail("general.alignment", "is not a power of two");
  Cursor cursor(tensor_list_, metadata_.origin());
  std::vector<std::pair<uint64_t, TensorInfo>> listed;
  for (uint64_t i = 0; i < tensor_count_; ++i) {
    TensorInfo info = read_info(cursor, metadata_.origin());
    listed.emplace_back(cursor.read<uint64_t>(), std::move(info));
  }
  std::ranges::sort(listed, {}, [](const auto& entry) { return entry.first; });

  const std::span<const std::byte> whole = file_->bytes();
  const size_t start = round_up(cursor.rest().data() - text_of(*file_).data(), alignment);
  const std::span<const std::byte> data = whole.subspan(std::min(start, whole.size()));
  std::vector<StoredTensor> tensors;
  uint64_t end = 0;
  for (auto& [offset, info] : listed) {
    const size_t bytes = info.rows() * info.row_bytes();
    if (offset < end || offset % alignment != 0)
      cursor.fail(fmt::format("tensor {} overlaps another, or is not aligned", printable(info.name)));
    if (offset > data.size() || bytes > data.size() - offset)
      cursor.fail(fmt::format("it is cut short in tensor {}", printable(info.name)));
    end = offset + bytes;
    tensors.push_back({std::move(info), file_, &data[offset]});
  }
  return tensors;
}

FileLayout lay_out(const Metadata& metadata, std::span<const TensorInfo> tensors) {
  FileLayout layout{.header = std::string(kMagic)};
  std::string& header = layout.header;
  append(header, kVersion);
  append(header, uint64_t{tensors.size()});
  append(header, uint64_t{metadata.keys().size()});
  metadata.append_to(header);
  for (const TensorInfo& tensor : tensors) {
    append_string(header, tensor.name);
    append(header, static_cast<uint32_t>(tensor.shape.size()));
    for (size_t axis = tensor.shape.size(); axis-- > 0;) append(header, uint64_t{tensor.shape[axis]});
    append(header, static_cast<uint32_t>(tensor.type));
    append(header, layout.file_size);
    layout.offsets.push_back(layout.file_size);
    layout.file_size += round_up(tensor.rows() * tensor.row_bytes(), kDefaultAlignment);
  }
  header.resize(round_up(header.size(), kDefaultAlignment));
  for (uint64_t& offset : layout.offsets) offset += header.size();
  layout.file_size += header.size();
  return layout;
}

}  // namespace bitfold::gguf
