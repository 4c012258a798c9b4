#pragma once

#include <array>
#include <cerrno>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/strings.h"

namespace bitfold::test {

struct Request {
  std::string method;
  std::string target;
  std::string range;  ///< "10-99"
  std::string authorization;
};

struct Reply {
  int status = 200;  ///< 0 closes the connection without a word
  std::string body;
  std::map<std::string, std::string> headers;
  size_t cut_after = std::string::npos;  ///< send only this much of the body
  bool stall = false;                    ///< then stay silent until the client leaves
};

/// An HTTP server on a free port of 127.0.0.1 that answers one request at a time.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<Reply(const Request&)> answer)
      : answer_(std::move(answer)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener_, generic, size) != 0 || listen(listener_, 64) != 0 ||
        getsockname(listener_, generic, &size) != 0) {
      throw_file_error("127.0.0.1", "listen on", errno);
    }
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int peer = 0; (peer = accept(listener_, nullptr, nullptr)) >= 0; close(peer)) serve(peer);
    });
  }

  ~LoopbackServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }

  /// The requests so far whose target has `part` in it.
  std::vector<Request> requests(std::string_view part = "") const {
    const std::scoped_lock lock(mutex_);
    std::vector<Request> found = requests_;
    std::erase_if(found, [&](const Request& request) { return !contains(request.target, part); });
    return found;
  }

 private:
  static std::string after(const std::string& head, std::string_view label, char end = '\r') {
    const size_t found = head.find(label);
    if (found == head.npos) return "";
    const size_t start = found + label.size();
    return head.substr(start, head.find(end, start) - start);
  }

  void serve(int peer) {
    std::string head;
    std::array<char, 4096> chunk{};
    while (!contains(head, "\r\n\r\n")) {
      const ssize_t count = recv(peer, chunk.data(), chunk.size(), 0);
      if (count <= 0) return;
      head.append(chunk.data(), count);
    }
    const Reply reply = record_and_answer({head.substr(0, head.find(' ')), after(head, " ", ' '),
                                           after(head, "Range: bytes="), after(head, "Authorization: ")});
    if (reply.status == 0) return;
    std::string text = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n",
                                   reply.status, reply.body.size());
    for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
    text += "\r\n" + reply.body.substr(0, head.starts_with("HEAD") ? 0 : reply.cut_after);
    send(peer, text.data(), text.size(), MSG_NOSIGNAL);
    if (reply.stall) recv(peer, chunk.data(), chunk.size(), 0);
  }

  Reply record_and_answer(const Request& request) {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    return answer_(request);
  }

  std::function<Reply(const Request&)> answer_;
  int listener_;
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace bitfold::test
