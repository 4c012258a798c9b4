"""How `bitfold serve` bears load, bad clients and signals."""

import contextlib
import json
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import MODEL, save_tiny_model, serving, wait_until

# More tokens than any test waits for.
LONG_CONTEXT = ("--context", 1 << 20)
FOREVER = {"max_tokens": 1_000_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def serve(bitfold, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_tiny_model(folder)
    return lambda *options, **environment: serving(bitfold, folder, "--threads", 1, *options, **environment)


def post(body, version="1.1"):
    text = json.dumps({"prompt": "a", **body})
    return f"POST /v1/completions HTTP/{version}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def send(server, data):
    connection = server.connect()
    connection.sendall(data)
    return connection


def read_to_end(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


def test_listens_on_loopback_and_names_a_port_that_is_taken(bitfold, serve):
    with serve() as server:
        assert server.address[0] == "127.0.0.1"
        assert "--port" in bitfold("serve", "unread", "--port", server.address[1], status=1).stderr


def test_the_key_guards_all_but_health(bitfold, serve):
    for options, inherited in [((), "secret"), (("--api-key", "secret"), "other")]:
        with serve(*options, BITFOLD_API_KEY=inherited) as server:
            assert server.load() == (0, 0)
            assert server.request("GET", "/v1/models")[0] == 401
            for key in ("other", "secre", "secret1"):
                with pytest.raises(openai.AuthenticationError) as error:
                    server.client.with_options(api_key=key).completions.create(model=MODEL, prompt="a")
                assert error.value.code == "invalid_api_key"
            assert (
                server.client.with_options(api_key="secret")
                .completions.create(model=MODEL, prompt="a")
                .choices
            )
    assert "empty" in bitfold("serve", "unread", "--api-key", "", status=2).stderr


def test_a_large_body_is_refused_before_it_is_sent(serve):
    with serve("--max-body", 1000) as server:
        with pytest.raises(openai.APIStatusError, match="1000 bytes") as error:
            server.complete("a" * 5_000_000)
        assert (error.value.status_code, error.value.code) == (413, "request_too_large")
        head = b"POST /v1/completions HTTP/1.1\r\n"
        for rest in (b"Content-Length: 1001\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n3e9\r\n"):
            assert read_to_end(send(server, head + rest)).startswith(b"HTTP/1.1 413")
        assert read_to_end(send(server, head + b"Name: " + b"a" * 20_000)).startswith(b"HTTP/1.1 431")
        assert server.complete("a" * 900).choices


def test_an_answer_that_is_held_has_a_limit(serve):
    with serve("--max-answer", 10_000) as server:
        asked = {"logprobs": 4, "n": 2, "extra_body": {"ignore_eos": True}}
        assert len(server.complete(max_tokens=12, **asked).to_json(indent=None)) < 10_000
        for more in ({"max_tokens": 13}, {"prompt": "a" * 13, "echo": True, "max_tokens": 0, "stream": True}):
            with pytest.raises(openai.BadRequestError, match="--max-answer"):
                server.complete(**more, **asked)
        assert list(server.complete(max_tokens=100, stream=True, **asked))
        unbounded = server.chat(**asked | {"logprobs": True, "top_logprobs": 4})
        assert (unbounded.usage.completion_tokens, unbounded.choices[0].finish_reason) == (24, "length")


def test_speaks_plain_http(serve):
    with serve() as server:
        assert server.request("GET", "/completions")[0] == 404
        assert server.request("GET", "/v1/completions")[0] == 405
        for body in (b"", b"[]", b"{", b'{"prompt": "\xff"}', b"[" * 100_000):
            status, answer = server.request("POST", "/v1/completions", body)
            assert (status, answer["error"]["code"]) == (400, "invalid_json")
        assert server.request("POST", "/v1/completions?a=b", iter([b'{"prompt"', b': "a"}']))[0] == 200
        assert read_to_end(send(server, b"not http\r\n\r\n")).startswith(b"HTTP/1.1 400")
        assert read_to_end(send(server, b"HEAD /health HTTP/1.0\r\n\r\n")).endswith(b"\r\n\r\n")

        pipelined = read_to_end(
            send(server, post({"stream": True}) + post({}) + post({"stream": True}, "1.0"))
        )
        assert pipelined.count(b"HTTP/1.1 200") == 3 and pipelined.endswith(b"\n\ndata: [DONE]\n\n")

        head, body = post({}).split(b"\r\n\r\n")
        with send(server, head + b"\r\nExpect: 100-continue\r\n\r\n") as connection:
            assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            connection.sendall(body)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_full_server_refuses_but_stays_healthy_and_leavers_make_room(serve):
    with serve("--slots", 2, "--queue", 1, *LONG_CONTEXT) as server:
        stream = server.complete(stream=True, extra_body=FOREVER)
        reading_a_prompt = send(server, post({"prompt": "a" * 1_000_000}))
        wait_until(lambda: server.load() == (2, 2))
        queued = send(server, post(FOREVER))
        wait_until(lambda: server.load() == (3, 2))
        with pytest.raises(openai.RateLimitError) as error:
            server.complete()
        assert error.value.response.headers["Retry-After"] == "1"

        for leaver, load in [(queued, (2, 2)), (stream, (1, 1)), (reading_a_prompt, (0, 0))]:
            leaver.close()
            wait_until(lambda load=load: server.load() == load)
        assert server.complete().choices


def test_idle_connections_cannot_crowd_out_work_or_health(serve):
    with serve("--slots", 1, "--queue", 0, "--client-timeout", 1000, *LONG_CONTEXT) as server:
        with send(server, post(FOREVER)), contextlib.ExitStack() as stack:
            wait_until(lambda: server.load() == (1, 1))
            idle = [stack.enter_context(server.connect()) for _ in range(600)]
            assert server.load() == (1, 1)
            assert idle[0].recv(1) == b""
        wait_until(lambda: server.load() == (0, 0))


def test_slow_senders_and_readers_are_cut_off(serve):
    with serve("--client-timeout", 1, *LONG_CONTEXT) as server, socket.socket() as deaf:
        stalled = [send(server, data) for data in (b"", b"POST /v1", post({})[:-3])]
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(server.address)
        deaf.sendall(post({"stream": True, "n": 8, "logprobs": 20, **FOREVER}))
        wait_until(lambda: server.load() == (1, 8))
        wait_until(lambda: server.load() == (0, 0))
        assert [read_to_end(connection) for connection in stalled] == [b""] * 3


def test_a_reader_that_stalls_holds_no_one_up(serve):
    request = post({"stream": True, "n": 8, "logprobs": 20, **FOREVER})
    with serve("--client-timeout", 1000, *LONG_CONTEXT) as server, send(server, request):
        wait_until(lambda: server.load() == (1, 8))
        assert server.complete().choices


def test_an_endless_answer_holds_no_one_up(serve):
    with serve("--slots", 1, *LONG_CONTEXT) as server, send(server, post(FOREVER)):
        wait_until(lambda: server.load() == (1, 1))
        assert server.complete().choices


def is_listening(server):
    with contextlib.suppress(ConnectionError), server.connect():
        return True
    return False


@pytest.mark.parametrize("which", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cuts_every_request_short(serve, which):
    """None of them would ever end."""
    with serve("--slots", 2, *LONG_CONTEXT) as server, ThreadPoolExecutor() as pool:
        stream = server.complete(stream=True, extra_body=FOREVER)
        requests = [pool.submit(server.complete, "a" * 1_000_000) for _ in range(2)]
        requests.append(pool.submit(list, stream))
        with send(server, b"POST /v1"):
            wait_until(lambda: server.load() == (3, 2))
            server.process.send_signal(which)
            assert server.process.wait(120) == 0
        assert all("the server is stopping" in request.exception().message for request in requests)
        assert requests[0].exception().status_code == 503


def test_a_shutdown_timeout_lets_requests_finish(serve):
    with (
        serve("--slots", 1, "--shutdown-timeout", 1000, *LONG_CONTEXT) as server,
        ThreadPoolExecutor() as pool,
    ):
        idle = server.connect()
        blocker = send(server, post({"prompt": "a" * 1_000_000}))
        wait_until(lambda: server.load() == (1, 1))
        asked = {"max_tokens": 50, "extra_body": {"ignore_eos": True}}
        whole = pool.submit(server.chat, **asked)
        streamed = pool.submit(lambda: list(server.chat(stream=True, **asked)))
        wait_until(lambda: server.load() == (3, 1))
        server.process.terminate()
        wait_until(lambda: not is_listening(server))
        assert read_to_end(idle) == b""
        assert server.process.poll() is None

        blocker.close()
        assert whole.result().usage.completion_tokens == 50
        assert streamed.result()[-1].choices[0].finish_reason == "length"
        assert server.process.wait(120) == 0


def test_a_second_signal_does_not_wait(serve):
    with (
        serve("--shutdown-timeout", 1000, *LONG_CONTEXT) as server,
        server.complete(stream=True, extra_body=FOREVER),
    ):
        server.process.terminate()
        wait_until(lambda: not is_listening(server))
        server.process.terminate()
        assert server.process.wait(120) == -signal.SIGTERM


def test_soak(serve):
    def visit(seed):
        """Of every ten clients, one leaves early and one asks for too much."""
        draw = random.Random(seed)
        ask = draw.choice([server.chat, server.complete])
        text = "x" * draw.randrange(1, 200)
        asked = {
            "max_tokens": draw.randrange(1, 12),
            "n": draw.randrange(1, 3),
            "extra_body": {"ignore_eos": True},
        }
        if seed % 10 == 0:
            ask(text, stream=True, max_tokens=200).close()
        elif seed % 10 == 1:
            with pytest.raises(openai.BadRequestError):
                ask("x" * 10_000)
        else:
            streams = {"stream": True, "stream_options": {"include_usage": True}}
            last = list(ask(text, **asked, **streams))[-1] if seed % 2 else ask(text, **asked)
            assert last.usage.completion_tokens == asked["max_tokens"] * asked["n"]

    # A budget that the first requests fill. In a larger one, a busier moment takes another huge page.
    with serve("--cache-size", "1MB") as server, ThreadPoolExecutor(16) as pool:
        sizes = []
        for first in range(0, 2500, 500):
            list(pool.map(visit, range(first, first + 500)))
            wait_until(lambda: server.load() == (0, 0))
            sizes.append(server.resident_bytes())
        metrics = server.metrics()
    print("resident bytes after every 500 requests:", sizes)
    assert metrics["cached_tokens_total"] > 0
    assert metrics["cache_bytes"] <= metrics["cache_budget_bytes"]
    assert sizes[-1] - sizes[0] < 2_000_000  # a kilobyte for each request
