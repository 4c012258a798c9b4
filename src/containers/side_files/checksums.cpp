#include "containers/side_files/checksums.h"

#include <set>

#include <fmt/core.h>

#include "base/files/digest.h"
#include "base/files/model_file.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr std::string_view kRecordHeading = "# Side files as bitfold wrote them. They may be edited.\n";

std::string hash_file(const fs::path& file, Digest::Kind kind, Progress& progress) {
  Digest digest(kind);
  if (kind == Digest::Kind::Sha1) {  // as git hashes a file
    const std::string heading = fmt::format("blob {}{}", fs::file_size(file), '\0');
    digest.add(std::as_bytes(std::span(heading)));
  }
  digest.add_file(file, [&] { progress.advance(0); });
  return digest.finish();
}

}  // namespace

void write_checksums(const fs::path& folder, Reporter& reporter) {
  if (fs::exists(folder / kChecksumsFile)) return;
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.insert(entry.path().lexically_relative(folder));
  }
  Progress progress(reporter, "hashing", files.size());
  std::string weights;
  std::string record(kRecordHeading);
  for (const fs::path& file : files) {
    const std::string line =
        fmt::format("{}  {}\n", hash_file(folder / file, Digest::Kind::Sha256, progress), file.string());
    file.extension() == ".safetensors" ? weights += line : record += "# " + line;
    progress.advance();
  }
  write_text(folder / kChecksumsFile, weights + record);
}

std::optional<Checksums> recorded_side_files(const fs::path& folder) {
  const std::string list = read_checksum_list(folder);
  const size_t heading = list.find(kRecordHeading);
  if (heading == list.npos) return std::nullopt;
  std::string lines;
  for (const std::string_view line :
       split(std::string_view(list).substr(heading + kRecordHeading.size()), '\n')) {
    if (line.starts_with("# ")) lines.append(line.substr(2)) += '\n';
  }
  return parse_checksums(lines);
}

bool has_hub_checksum(const fs::path& file) {
  std::error_code no_link;
  const fs::path blob = fs::read_symlink(file, no_link);
  const std::string hash = blob.filename();
  return blob.parent_path().filename() == "blobs" &&
         (hash.size() == kSha1Digits || hash.size() == kSha256Digits) &&
         hash.find_first_not_of("0123456789abcdef") == hash.npos;
}

void expect_hub_checksum(const fs::path& file, Progress& progress) {
  const std::string hash = fs::read_symlink(file).filename();
  const Digest::Kind kind = hash.size() == kSha1Digits ? Digest::Kind::Sha1 : Digest::Kind::Sha256;
  if (!has_model_file(file) || hash_file(file, kind, progress) == hash) return;
  throw Error(file.string(), "it does not match the Hub's checksum",
              fmt::format("delete {}, and it will be downloaded again", fs::canonical(file).string()));
}

void require_intact_weights(const Checkpoint& checkpoint, Reporter& reporter) {
  const Checksums listed = read_checksums(checkpoint.folder());
  Progress progress(reporter, "checking the weights", checkpoint.weight_files().size());
  for (const fs::path& file : checkpoint.weight_files()) {
    if (has_hub_checksum(file)) expect_hub_checksum(file, progress);
    const fs::path name = file.lexically_proximate(checkpoint.folder());
    if (listed.contains(name)) expect_checksum(checkpoint.folder(), name, listed.at(name));
    progress.advance();
  }
}

}  // namespace bitfold
