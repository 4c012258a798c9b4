#include "hub/listing.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/json.h"
#include "base/strings.h"

namespace bitfold {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr size_t kFormatVersion = 1;
/// Far above any real file, and low enough that the sizes in a listing can be added up.
constexpr uint64_t kLargestFile = 100'000'000'000'000;

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

void add(RepoFile file, const JsonView& entry, Listing& listing) {
  constexpr std::string_view kFix = "do not trust this copy of the model, and check HF_ENDPOINT";
  if (!is_inner_path(file.path)) {
    entry.fail(fmt::format("names the file \"{}\", which would leave the model's folder", file.path), kFix);
  }
  if (!is_hex(file.git_sha1, kSha1Digits) ||
      !(file.lfs_sha256.empty() || is_hex(file.lfs_sha256, kSha256Digits))) {
    entry.fail(fmt::format("has no valid hash for {}", file.path), kFix);
  }
  if (file.size > kLargestFile) entry.fail(fmt::format("has an impossible size for {}", file.path), kFix);
  if (!is_hex(file.xet_hash, kSha256Digits)) file.xet_hash.clear();
  RepoFile& slot = listing[file.path];
  slot = std::move(file);
}

}  // namespace

bool is_inner_path(std::string_view path) {
  const auto is_name = [](std::string_view part) { return !part.empty() && part != "." && part != ".."; };
  return !path.empty() && path.find('\0') == path.npos && std::ranges::all_of(split(path, '/'), is_name);
}

bool is_commit_hash(std::string_view text) { return is_hex(text, kSha1Digits); }

bool add_tree_page(const JsonView& page, Listing& listing) {
  for (const JsonView& entry : page.items()) {
    if (entry.at("type").string() != "file") continue;
    const std::optional<JsonView> lfs = entry.find("lfs");
    RepoFile file{.path = entry.at("path").string(),
                  .size = lfs.value_or(entry).at("size").count(),
                  .git_sha1 = entry.at("oid").string(),
                  .lfs_sha256 = lfs ? lfs->at("oid").string() : "",
                  .xet_hash = entry.string_or("xetHash", "")};
    if (file.hash().starts_with('*')) return false;
    add(std::move(file), entry, listing);
  }
  return true;
}

Listing read_listing(const fs::path& path) {
  const JsonView root = JsonView::read(path);
  const JsonView version = root.at("format_version");
  if (version.count() != kFormatVersion) version.fail("is not supported", "delete the file");
  Listing listing;
  for (const auto& [name, entry] : root.at("files").members()) {
    add({.path = name,
         .size = entry.at("size").count(),
         .git_sha1 = entry.at("blob_id").string(),
         .lfs_sha256 = entry.string_or("lfs_sha256", ""),
         .xet_hash = entry.string_or("xet_hash", "")},
        entry, listing);
  }
  return listing;
}

void write_listing(const fs::path& path, const Listing& listing) {
  Json files = Json::object();
  for (const auto& [name, file] : listing) {
    Json entry{{"size", file.size}, {"blob_id", file.git_sha1}};
    if (!file.lfs_sha256.empty()) entry.update({{"lfs_sha256", file.lfs_sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    append_member(files, name, std::move(entry));
  }
  write_json(path, {{"format_version", kFormatVersion}, {"files", std::move(files)}});
}

}  // namespace bitfold
