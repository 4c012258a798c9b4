#include "server/http_server.h"

#include <algorithm>
#include <csignal>
#include <utility>
#include <vector>

#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fmt/core.h>

#include "bitfold/error.h"
#include "server/http_connection.h"

namespace bitfold::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = HttpConnection::Clock;

constexpr auto kSweepInterval = std::chrono::milliseconds(200);

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const std::string& host, uint16_t port, const HttpLimits& limits)
      : limits_(limits),
        acceptor_(io_, tcp::resolver(io_).resolve(host, std::to_string(port)).begin()->endpoint()),
        endpoint_(acceptor_.local_endpoint()) {}

  const tcp::endpoint& endpoint() const { return endpoint_; }

  void run(HttpService& service, FunctionRef<void()> on_ready) {
    service_ = &service;
    asio::signal_set signals(io_, SIGINT, SIGTERM);
    signals.async_wait([&](error_code /*error*/, int /*signal*/) {
      signals.clear();
      stop_after(limits_.grace);
    });
    on_ready();
    sweep();
    io_.run();
  }

 private:
  void stop_after(Clock::duration grace) {
    end_ = std::min(end_, Clock::now() + grace);
    acceptor_.close();
    for (const auto& connection : connections_) connection->close_when_idle();
  }

  void accept() {
    accepting_ = true;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      accepting_ = false;
      if (!acceptor_.is_open()) return;
      forget_closed();
      if (error == asio::error::no_descriptors || connections_.size() >= limits_.connections) make_room();
      if (error) return;  // the next sweep tries again
      connections_.push_back(start_connection(io_, std::move(socket), *service_, limits_));
      accept();
    });
  }

  void make_room() {
    const auto slowest = std::ranges::min_element(connections_, {}, &HttpConnection::deadline);
    if (slowest != connections_.end() && (*slowest)->deadline() != Clock::time_point::max())
      (*slowest)->close();
  }

  void forget_closed() {
    std::erase_if(connections_, [](const auto& connection) { return !connection->is_open(); });
  }

  void sweep() {
    if (service_->is_broken()) stop_after(kSweepInterval);  // time for its own errors to go out
    for (const auto& connection : connections_) {
      if (has_cut_short_ || connection->deadline() < Clock::now()) connection->close();
    }
    has_cut_short_ = end_ <= Clock::now();
    for (const auto& connection : connections_) {
      if (has_cut_short_) connection->cut_short();
    }
    forget_closed();
    if (!acceptor_.is_open() && connections_.empty()) return io_.stop();
    if (acceptor_.is_open() && !accepting_) accept();
    timer_.expires_after(kSweepInterval);
    timer_.async_wait([this](error_code /*error*/) { sweep(); });
  }

  HttpLimits limits_;
  HttpService* service_ = nullptr;
  asio::io_context io_;
  tcp::acceptor acceptor_;
  tcp::endpoint endpoint_;
  asio::steady_timer timer_{io_};
  bool accepting_ = false;
  /// When the requests in hand are cut short. Their clients have until the next sweep to hear of it.
  Clock::time_point end_ = Clock::time_point::max();
  bool has_cut_short_ = false;
  std::vector<std::shared_ptr<HttpConnection>> connections_;
};

HttpServer::HttpServer(const std::string& host, uint16_t port, const HttpLimits& limits) {
  try {
    listener_ = std::make_unique<Listener>(host, port, limits);
  } catch (const boost::system::system_error& error) {
    throw Error(fmt::format("{}, port {}", host, port),
                fmt::format("cannot listen there ({})", error.code().message()),
                "choose another --host or --port");
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const asio::ip::address address = listener_->endpoint().address();
  const std::string host = address.is_v6() ? fmt::format("[{}]", address.to_string()) : address.to_string();
  return fmt::format("http://{}:{}", host, listener_->endpoint().port());
}

bool HttpServer::is_loopback() const { return listener_->endpoint().address().is_loopback(); }

void HttpServer::run(HttpService& service, FunctionRef<void()> on_ready) {
  listener_->run(service, on_ready);
}

}  // namespace bitfold::server
