#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include "server/http_server.h"

namespace bitfold::server {

/// One client's connection, as the listener sees it.
class HttpConnection {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~HttpConnection() = default;

  virtual bool is_open() const = 0;
  /// When the client will have run out of time. Never, while it is the one that waits.
  virtual Clock::time_point deadline() const = 0;
  virtual void close() = 0;
  virtual void close_when_idle() = 0;
  /// Tells a client that is waiting that it will get no more.
  virtual void cut_short() = 0;
};

/// Reads requests from `socket`, and answers them, on the thread that runs `io`.
std::shared_ptr<HttpConnection> start_connection(boost::asio::io_context& io,
                                                 boost::asio::ip::tcp::socket socket, HttpService& service,
                                                 const HttpLimits& limits);

}  // namespace bitfold::server
