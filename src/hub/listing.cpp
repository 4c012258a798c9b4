#include "hub/listing.h"

#include <fmt/core.h>

#include "base/files/weight_files.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "hub/http.h"

namespace bitfold {
namespace {

constexpr size_t kFormatVersion = 1;

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

void add(RepoFile file, const JsonView& entry, Listing& listing) {
  constexpr std::string_view kFix = "do not trust this copy of the model, and check HF_ENDPOINT";
  if (!is_inner_path(file.path)) {
    entry.fail(fmt::format("names the file \"{}\", which would leave the model's folder", file.path), kFix);
  }
  if (file.is_described() && !has_valid_description(file)) {
    entry.fail(fmt::format("has no valid hash and size for {}", file.path), kFix);
  }
  RepoFile& slot = listing[file.path];
  slot = std::move(file);
}

}  // namespace

bool is_commit_hash(std::string_view text) { return is_git_sha1(text); }
bool is_git_sha1(std::string_view text) { return is_hex(text, 40); }
bool is_sha256(std::string_view text) { return is_hex(text, 64); }

bool has_valid_description(const RepoFile& file) {
  constexpr size_t kLongestTag = 128;
  // Far above any real file, and low enough that the sizes in a listing can be added up.
  constexpr uint64_t kLargestFile = 100'000'000'000'000;
  return is_inner_path(file.etag) && url_escape(file.etag) == file.etag && file.etag.size() <= kLongestTag &&
         file.size <= kLargestFile;
}

bool add_tree_page(const JsonView& page, Listing& listing) {
  for (const JsonView& entry : page.items()) {
    if (entry.at("type").string() != "file") continue;
    const JsonView contents = entry.find("lfs").value_or(entry);
    RepoFile file{entry.at("path").string(), contents.at("size").count(), contents.at("oid").string()};
    if (file.etag.starts_with('*')) return false;
    add(std::move(file), entry, listing);
  }
  return true;
}

Listing list_siblings(const JsonView& info) {
  Listing listing;
  for (const JsonView& entry : info.at("siblings").items()) {
    add({.path = entry.at("rfilename").string()}, entry, listing);
  }
  return listing;
}

Listing read_listing(const fs::path& path) {
  const JsonView root = JsonView::read(path);
  const JsonView version = root.at("format_version");
  if (version.count() != kFormatVersion) version.fail("is not supported", "delete the file");
  Listing listing;
  for (const auto& [name, entry] : root.at("files").members()) {
    add({name, entry.at("size").count(), entry.string_or("lfs_sha256", entry.at("blob_id").string())}, entry,
        listing);
  }
  return listing;
}

void write_listing(const fs::path& path, const Listing& listing) {
  Json files = Json::object();
  for (const auto& [name, file] : listing)
    append_member(files, name, {{"size", file.size}, {"blob_id", file.etag}});
  write_json(path, {{"format_version", kFormatVersion}, {"files", std::move(files)}});
}

}  // namespace bitfold
