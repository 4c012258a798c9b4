#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include <fmt/core.h>
#include <openssl/evp.h>

#include "hub/http.h"
#include "hub/loopback_server.h"

namespace bitfold::test {

inline std::string hex_digest(const EVP_MD* kind, const std::string& bytes) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &size, kind, nullptr);
  std::string hex;
  for (unsigned index = 0; index < size; ++index) hex += fmt::format("{:02x}", digest[index]);
  return hex;
}

inline std::string sha256(const std::string& bytes) { return hex_digest(EVP_sha256(), bytes); }
inline std::string git_sha1(const std::string& bytes) {
  return hex_digest(EVP_sha1(), fmt::format("blob {}{}{}", bytes.size(), '\0', bytes));
}

/// The Hub's three routes, for one model. Safetensors files are in large-file storage.
class FakeHub {
  using Tamper = std::function<void(const Request&, Reply&)>;

  // Before the server, whose thread uses them until it is destroyed.
  std::mutex mutex_;
  Tamper tamper_ = [](const Request&, Reply&) {};

 public:
  std::string model = "org/model";
  std::string commit = std::string(40, 'c');
  std::map<std::string, std::string> files;
  LoopbackServer server{[this](const Request& request) {
    Reply reply = answer(request);
    const std::scoped_lock lock(mutex_);
    tamper_(request, reply);
    return reply;
  }};

  /// Lets `change` alter each reply from now on, before it is sent.
  void tamper(Tamper change) {
    const std::scoped_lock lock(mutex_);
    tamper_ = std::move(change);
  }

  static Reply serve_file(const std::string& contents, const Request& request) {
    if (request.range.empty()) return {.body = contents};
    const auto bounds = split(request.range, '-');
    const size_t first = *parse_integer(bounds[0]);
    const size_t last = *parse_integer(bounds[1]);
    return {206,
            contents.substr(first, last - first + 1),
            {{"Content-Range", fmt::format("bytes {}/{}", request.range, contents.size())}}};
  }

  static std::string entry(const std::string& path, const std::string& contents) {
    const std::string lfs =
        fmt::format(R"(, "lfs": {{"oid": "{}", "size": {}}})", sha256(contents), contents.size());
    return fmt::format(R"({{"type": "file", "path": "{}", "oid": "{}", "size": {}{}}})", path,
                       git_sha1(contents), contents.size(), path.ends_with(".safetensors") ? lfs : "");
  }

 private:
  Reply answer(const Request& request) const {
    const std::string api = "/api/models/" + model + "/";
    if (request.target == api + "revision/main" || request.target == api + "revision/refs%2Fpr%2F1" ||
        request.target == api + "revision/" + commit) {
      return info();
    }
    if (request.target.starts_with(api + "tree/" + commit)) return tree_page(request.target);
    if (request.target.starts_with(api)) return {404, "", {{"X-Error-Code", "RevisionNotFound"}}};
    for (const auto& [path, contents] : files) {
      if (request.target == "/" + model + "/resolve/" + commit + "/" + url_escape(path, "/")) {
        Reply reply = serve_file(contents, request);
        reply.headers["ETag"] =
            '"' + (path.ends_with(".safetensors") ? sha256(contents) : git_sha1(contents)) + '"';
        return reply;
      }
    }
    return {request.authorization.empty() ? 401 : 404};
  }

  Reply info() const {
    std::vector<std::string> siblings;
    siblings.reserve(files.size());
    for (const auto& [path, contents] : files)
      siblings.push_back(fmt::format(R"({{"rfilename": "{}"}})", path));
    return {.body = fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", commit, join(siblings))};
  }

  /// The first page holds only a folder, so that every test follows a link to the next.
  Reply tree_page(const std::string& target) const {
    if (!target.ends_with("&cursor=1")) {
      return {200,
              R"([{"type": "directory", "path": "onnx"}])",
              {{"Link", fmt::format(R"(<{}{}&cursor=1>; rel="next")", server.url(), target)}}};
    }
    std::vector<std::string> entries;
    entries.reserve(files.size());
    for (const auto& [path, contents] : files) entries.push_back(entry(path, contents));
    return {.body = "[" + join(entries) + "]"};
  }
};

}  // namespace bitfold::test
