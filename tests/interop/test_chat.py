"""`bitfold chat` on a real model: through a pipe, and through a terminal."""

import json
import os
import pty
import re
import select
import signal
import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

STORY = "Write a very long story about a lighthouse."


def test_answers_are_those_of_transformers(bitfold, real_model):
    questions = ["My name is Ada. What is the capital of France?", "What is my name?"]
    command = [bitfold.path, "chat", real_model, "--system", "Be brief.", "-n", "12", "--exact", "--json"]
    result = subprocess.run(command, input="\n".join(questions), capture_output=True, text=True, check=True)
    answers = [json.loads(line) for line in result.stdout.splitlines()]

    tokenizer = AutoTokenizer.from_pretrained(real_model)
    model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    messages = [{"role": "system", "content": "Be brief."}]
    for question, answer in zip(questions, answers, strict=True):
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**prompt, max_new_tokens=12, do_sample=False)[0, answer["prompt_tokens"] :]
        assert answer["text"] == tokenizer.decode(ids, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer["text"]})
    assert answers[1]["cached_tokens"] >= answers[0]["prompt_tokens"] + len(answers[0]["ids"]) - 1


class Terminal:
    """A program with a controlling terminal, so that typing Ctrl-C signals it."""

    def __init__(self, *command):
        self.keyboard, device = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=device, stdout=device, stderr=device
        )
        os.close(device)
        self.screen = b""

    def type(self, keys):
        os.write(self.keyboard, keys if isinstance(keys, bytes) else keys.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern.encode(), self.screen, re.DOTALL)):
            assert select.select([self.keyboard], [], [], 300)[0], self.screen
            self.screen += os.read(self.keyboard, 4096)
        self.screen = self.screen[match.end() :]
        return match

    def turn(self):
        """Waits for the next prompt, and returns the last answer's prompt tokens, cached ones and ending."""
        match = self.expect(r"\[(\d+) prompt tokens, (\d+) of them cached[^;\]]*(.*?)\]\r\n> ")
        return int(match[1]), int(match[2]), match[3].decode()


@pytest.fixture
def terminal(bitfold, real_model):
    terminal = Terminal(bitfold.path, "chat", real_model, "-n", "400")
    terminal.expect("> ")
    yield terminal
    terminal.process.kill()
    terminal.process.wait()
    os.close(terminal.keyboard)


def test_a_session_on_a_terminal(terminal):
    terminal.type(STORY + "\n")
    terminal.expect(r"lighthouse\.\r\n.{20}")
    terminal.type("\x03")
    story_prompt, _, ending = terminal.turn()
    assert ending == "; interrupted"

    terminal.type("half a thought\x03")
    terminal.expect(r"Ctrl-D or /exit leaves\)\r\n> ")
    terminal.type(b"caf\xe9\n")
    terminal.expect("not valid UTF-8.*> ")

    terminal.type("Never mind.\\\nWhat is 2 + 2?\n")
    assert terminal.turn()[1] > story_prompt

    terminal.type("\x04")
    assert terminal.process.wait(60) == 0


def test_ctrl_c_with_piped_input_stops_the_answer_and_then_the_wait(bitfold, real_model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([bitfold.path, "chat", real_model], text=True, **pipes) as chat:
        print(STORY, file=chat.stdin, flush=True)
        chat.stdout.read(10)
        chat.send_signal(signal.SIGINT)
        assert "interrupted" in chat.stderr.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            chat.wait(1.2)
        chat.send_signal(signal.SIGINT)
        assert chat.wait(60) == -signal.SIGINT
