#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/function_ref.h"

namespace bitfold::server {

struct HttpRequest {
  std::string method;  ///< HEAD arrives as GET
  std::string path;    ///< without the query, and percent-decoded
  std::string authorization;
  std::string host;
  std::string origin;
  std::string intended_headers;  ///< those that a CORS preflight asks about
  std::string body{};
};

struct HttpResponse {
  int status;
  std::string body;
  std::string headers{};  ///< more of them, each ending in CRLF
  std::string_view content_type = "application/json";
};

/// The way back to one request's client. Any thread may use it, and nothing here blocks.
class Client {
 public:
  virtual ~Client() = default;

  virtual void send(HttpResponse response) = 0;
  /// Instead of `send`: the next part of a stream of server-sent events.
  virtual void stream(std::string events, bool last) = 0;

  /// The client has left, or was cut off.
  virtual bool is_abandoned() const = 0;
  /// The client is behind with its reading, so the stream should wait.
  virtual bool is_congested() const = 0;
};

/// What a server serves. It is called on the thread that all connections share, so it must not block.
class HttpService {
 public:
  virtual ~HttpService() = default;

  /// Headers for any response to this request, each ending in CRLF.
  virtual std::string headers_for(const HttpRequest& head) const = 0;
  /// Sees a request before its body is read, and may answer it at once.
  virtual std::optional<HttpResponse> screen(const HttpRequest& head) = 0;
  virtual void serve(HttpRequest request, std::shared_ptr<Client> client) = 0;
  /// The response to a request that is too large, is not HTTP, or is cut short when the server stops.
  virtual HttpResponse refusal(int status, std::string_view message) = 0;
  /// It can never serve again, so the server should stop.
  virtual bool is_broken() const = 0;
};

struct HttpLimits {
  size_t body_bytes;
  /// One more displaces the connection that has kept the server waiting the longest.
  size_t connections;
  /// How long a client may idle, take to send a request, or leave its answer unread.
  std::chrono::seconds patience;
  /// How long the requests in hand may go on after a signal.
  std::chrono::seconds grace;
};

/// HTTP/1.1 on one thread. It must outlive its replies.
class HttpServer {
 public:
  /// Listens from now on. Port 0 takes any free one.
  HttpServer(const std::string& host, uint16_t port, const HttpLimits& limits);
  ~HttpServer();

  /// "http://127.0.0.1:8000".
  std::string url() const;
  bool is_loopback() const;

  /// Serves until SIGTERM or SIGINT, or until the service is broken. It then stops listening, and returns
  /// when the requests in hand are answered or cut short. A second signal has its usual effect. `on_ready` is
  /// called once the first would be caught.
  void run(HttpService& service, FunctionRef<void()> on_ready);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace bitfold::server
