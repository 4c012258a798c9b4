// A connection is always being read, even while its request is served: that is how a client's leaving is seen
// at once.
#include "server/http_connection.h"

#include <array>
#include <atomic>
#include <charconv>
#include <functional>

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/core.h>

namespace bitfold::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kHeaderBytes = 16'384;
/// A client must take this much within each spell of patience. A stream that is further behind waits.
constexpr size_t kBlockBytes = 262'144;

std::string_view standard(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    uint8_t byte = 0;
    const char* next = target.data() + i + 1;
    const bool escaped = target[i] == '%' && i + 2 < target.size() &&
                         std::from_chars(next, next + 2, byte, 16).ptr == next + 2;
    path += escaped ? static_cast<char>(byte) : target[i];
    if (escaped) i += 2;
  }
  return path;
}

class Connection final : public HttpConnection, public std::enable_shared_from_this<Connection> {
 public:
  Connection(asio::io_context& io, tcp::socket socket, HttpService& service, const HttpLimits& limits)
      : io_(io), socket_(std::move(socket)), service_(service), limits_(limits) {}

  void start() {
    guarded([&] {
      socket_.set_option(tcp::no_delay(true));
      await_request();
      read();
    });
  }

  bool is_open() const override { return socket_.is_open(); }
  Clock::time_point deadline() const override { return deadline_; }

  void close() override {
    if (client_) client_->abandoned = true;
    socket_ = tcp::socket(io_);  // unlike its `close`, this cannot throw
  }

  void close_when_idle() override {
    closing_ = true;
    if (state_ == State::Idle) close();
  }

  void cut_short() override {
    if (state_ != State::Serving) return;
    client_->abandoned = true;
    guarded([&] {
      const HttpResponse response = service_.refusal(503, "the server is stopping");
      return is_streaming_ ? stream("data: " + response.body + "\n\n", /*last=*/true) : respond(response);
    });
  }

 private:
  enum class State {
    Idle,
    Receiving,
    Serving,
    Flushing,
    Lingering  ///< closing on unread input would reset the connection, and lose the response
  };

  /// Carries the service's calls over to the connections' thread.
  struct Courier final : Client, std::enable_shared_from_this<Courier> {
    explicit Courier(Connection& owner) : io(owner.io_), connection(owner.weak_from_this()) {}

    void send(HttpResponse response) override {
      deliver([whole = std::move(response)](Connection& owner) { owner.respond(whole); });
    }
    void stream(std::string events, bool last) override {
      deliver([part = std::move(events), last](Connection& owner) { owner.stream(part, last); });
    }
    bool is_abandoned() const override { return abandoned; }
    bool is_congested() const override { return congested; }

    void deliver(std::function<void(Connection&)> action) {
      asio::post(io, [self = shared_from_this(), act = std::move(action)] {
        const std::shared_ptr<Connection> owner = self->connection.lock();
        if (owner && owner->client_ == self) owner->guarded([&] { act(*owner); });
      });
    }

    asio::io_context& io;
    std::weak_ptr<Connection> connection;
    std::atomic<bool> abandoned = false;
    std::atomic<bool> congested = false;
  };

  /// Whatever goes wrong here, such as running out of memory, ends this connection alone.
  void guarded(FunctionRef<void()> work) {
    try {
      if (is_open()) work();
    } catch (const std::exception&) {
      close();
    }
  }

  void restart_clock() { deadline_ = Clock::now() + limits_.patience; }

  void read() {
    socket_.async_read_some(asio::buffer(received_),
                            [self = shared_from_this()](error_code error, size_t size) {
                              if (error) return self->close();
                              self->guarded([&] { self->on_read({self->received_.data(), size}); });
                            });
  }

  void on_read(std::string_view bytes) {
    input_ += bytes;
    const bool answering = state_ > State::Receiving;
    if (!answering) parse();
    if (answering && input_.size() > kHeaderBytes) closing_ = true;  // only so much may be sent ahead
    if (answering && closing_) input_.clear();
    read();
  }

  void await_request() {
    state_ = State::Idle;
    parser_.emplace();
    parser_->header_limit(kHeaderBytes);
    parser_->body_limit(limits_.body_bytes);
    is_head_ = is_streaming_ = false;
    common_headers_.clear();
    restart_clock();
    if (!input_.empty()) parse();
  }

  void parse() {
    if (std::exchange(state_, State::Receiving) == State::Idle) restart_clock();
    while (state_ == State::Receiving && !parser_->is_done() && !input_.empty()) {
      const bool had_header = parser_->is_header_done();
      error_code error;
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == http::error::need_more && input_.size() <= kHeaderBytes) return;
      // A body is found too large as its header ends, and a page must be able to read that refusal too.
      if (!had_header && (parser_->is_header_done() || error == http::error::body_limit)) note_header();
      if (error) return respond(refusal_for(error));
      if (!had_header && parser_->is_header_done()) screen();
    }
    if (state_ != State::Receiving || !parser_->is_done()) return;
    state_ = State::Serving;
    deadline_ = Clock::time_point::max();
    request_.body = std::move(parser_->get().body());
    client_ = std::make_shared<Courier>(*this);
    service_.serve(std::move(request_), client_);
  }

  HttpResponse refusal_for(error_code error) {
    if (error == http::error::body_limit) {
      return service_.refusal(413, fmt::format("the body is over the limit of {} bytes", limits_.body_bytes));
    }
    if (error == http::error::header_limit || error == http::error::need_more) {
      return service_.refusal(431, fmt::format("the headers are over the limit of {} bytes", kHeaderBytes));
    }
    return service_.refusal(400, fmt::format("the request is not valid HTTP ({})", error.message()));
  }

  void note_header() {
    const auto& header = parser_->get();
    is_head_ = header.method() == http::verb::head;
    // HTTP/1.0 has no chunks, so there a stream ends with its connection.
    is_chunked_ = header.version() > 10;
    closing_ = closing_ || !is_chunked_ || !header.keep_alive();
    request_ = {is_head_ ? "GET" : std::string(header.method_string()),
                path_of(standard(header.target())),
                std::string(header[http::field::authorization]),
                std::string(header[http::field::host]),
                std::string(header[http::field::origin]),
                std::string(header[http::field::access_control_request_headers])};
    common_headers_ = service_.headers_for(request_);
  }

  void screen() {
    if (const auto response = service_.screen(request_)) return respond(*response);
    if (boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      write("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  std::string head_of(int status, std::string_view type, std::string_view headers) const {
    return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}{}\r\n", status,
                       standard(http::obsolete_reason(http::int_to_status(status))), type, headers,
                       common_headers_, closing_ ? "Connection: close\r\n" : "");
  }

  void respond(const HttpResponse& response) {
    closing_ = closing_ || !parser_->is_done();
    state_ = State::Flushing;
    client_.reset();
    const std::string headers =
        fmt::format("Content-Length: {}\r\n{}", response.body.size(), response.headers);
    write(head_of(response.status, response.content_type, headers) + (is_head_ ? "" : response.body));
  }

  void stream(const std::string& events, bool last) {
    std::string bytes;
    if (!std::exchange(is_streaming_, true)) {
      bytes = head_of(
          200, "text/event-stream",
          fmt::format("Cache-Control: no-cache\r\n{}", is_chunked_ ? "Transfer-Encoding: chunked\r\n" : ""));
    }
    bytes += is_chunked_ && !events.empty() ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
    if (last) {
      if (is_chunked_) bytes += "0\r\n\r\n";
      state_ = State::Flushing;
      client_.reset();
    }
    write(bytes);
  }

  void write(std::string_view bytes) {
    queued_ += bytes;
    if (sending_.empty()) write_block();
    note_congestion();
  }

  void note_congestion() {
    if (client_) client_->congested = sending_.size() - sent_ + queued_.size() > kBlockBytes;
  }

  void write_block() {
    if (sent_ == sending_.size()) {
      sending_.clear();
      sending_.shrink_to_fit();
      sending_.swap(queued_);
      sent_ = 0;
    }
    note_congestion();
    if (sending_.empty()) return on_flushed();
    restart_clock();
    asio::async_write(socket_, asio::buffer(asio::buffer(sending_) + sent_, kBlockBytes),
                      [self = shared_from_this()](error_code error, size_t size) {
                        if (error) return self->close();
                        self->sent_ += size;
                        self->guarded([&] { self->write_block(); });
                      });
  }

  void on_flushed() {
    if (state_ == State::Serving) deadline_ = Clock::time_point::max();
    if (state_ != State::Flushing) return;
    if (!closing_) return await_request();
    constexpr std::chrono::seconds kLingerTime{2};
    state_ = State::Lingering;
    deadline_ = Clock::now() + kLingerTime;
    socket_.shutdown(tcp::socket::shutdown_send);
  }

  asio::io_context& io_;
  tcp::socket socket_;
  HttpService& service_;
  const HttpLimits& limits_;
  State state_ = State::Idle;
  Clock::time_point deadline_;
  bool closing_ = false;  ///< no other request will be taken

  std::array<char, kHeaderBytes> received_{};
  std::string input_;
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  std::string common_headers_;
  bool is_head_ = false;
  bool is_chunked_ = true;

  std::shared_ptr<Courier> client_;
  bool is_streaming_ = false;
  std::string sending_;
  size_t sent_ = 0;
  std::string queued_;
};

}  // namespace

std::shared_ptr<HttpConnection> start_connection(asio::io_context& io, tcp::socket socket,
                                                 HttpService& service, const HttpLimits& limits) {
  const auto connection = std::make_shared<Connection>(io, std::move(socket), service, limits);
  connection->start();
  return connection;
}

}  // namespace bitfold::server
