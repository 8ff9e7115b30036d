"""Asks a server of its own as one client and as eight, and then a thousand times, carelessly.

./bazel run //benchmarks:serving -- --workdir runs/campsite
"""

import contextlib
import http.client
import itertools
import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from longloom.benchmarks.faq import FAQS
from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.datasets.pairs import open_pairs

FLAGS = [
    Flag("workdir", str, "A gpt2_qa run on the campsite's FAQ.", required=True),
    Flag("requests", int, "How many careless ones to send.", 1000),
]
_CLIENTS, _QUESTIONS, _ROUNDS = 8, 32, 2
_LONG = {"max_tokens": 64, "logit_bias": {2: -100}}  # That id ends SmolLM2's turns.
_BAD = [b"{", b'{"messages": []}', b" " * (1 << 21), b'{"messages": [{"role": 1}]}']


def chat(question: str, **options: Any) -> bytes:
    return json.dumps({"messages": [{"role": "user", "content": question}], **options}).encode()


@contextlib.contextmanager
def asking(port: int, body: bytes) -> Iterator[http.client.HTTPResponse]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        with contextlib.suppress(ConnectionError):  # A body that is too large is refused unread.
            connection.request("POST", "/v1/chat/completions", body)
        yield connection.getresponse()


def post(port: int, body: bytes, leaves: bool = False) -> tuple[int, bytes]:
    with asking(port, body) as response:
        return response.status, response.read(1 if leaves else None)


def answered(port: int, bodies: list[bytes], clients: int) -> tuple[list[str], float]:
    """Returns the answers, and the tokens a second over all clients."""
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda x: json.loads(post(port, x)[1]), bodies))
    tokens = sum(reply["usage"]["completion_tokens"] for reply in replies)
    texts = [reply["choices"][0]["message"]["content"] for reply in replies]
    return texts, tokens / (time.perf_counter() - start)


def longest_pause(port: int, question: str, prompt: str) -> tuple[int, float]:
    """Returns a prompt's tokens, and the most seconds that a stream stands still as it is read."""
    body = chat(question, stream=True, **_LONG | {"max_tokens": 150})
    with asking(port, body) as stream, ThreadPoolExecutor(1) as pool:
        stream.readline()  # The answer is under way.
        other = pool.submit(post, port, chat(prompt, max_tokens=1))
        times = [time.perf_counter(), *(time.perf_counter() for _ in stream)]
    tokens = json.loads(other.result()[1])["usage"]["prompt_tokens"]
    return tokens, max(later - earlier for earlier, later in itertools.pairwise(times))


def careless(port: int, question: str, number: int) -> int:
    """A third are bad, a third leave in mid-stream, and a third draw with settings of their own."""
    draws = random.Random(number)
    if number % 3 == 0:
        return post(port, draws.choice([*_BAD, chat(question, max_tokens=10**6)]))[0]
    if number % 3 == 1:
        return post(port, chat(question, stream=True, max_tokens=200), leaves=True)[0]
    options = {"temperature": draws.random(), "top_p": draws.random(), "logprobs": True}
    return post(port, chat(question, max_tokens=draws.randint(1, 4), **options))[0]


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 2**20


def measure(port: int, pid: int, requests: int) -> dict[str, Any]:
    questions = [q for q, _ in open_pairs(FAQS / "campsite_reworded.csv").texts()][:_QUESTIONS]
    bodies = list(map(chat, questions))
    runs = [answered(port, bodies, n) for _ in range(_ROUNDS) for n in (1, _CLIENTS)]
    long = [chat(question, **_LONG) for question in questions[:_CLIENTS]]
    long_runs = [answered(port, long, n) for n in (1, _CLIENTS)]
    generous = [chat(question, max_tokens=1024) for question in questions]
    generous_runs = [answered(port, generous, n) for n in (1, _CLIENTS)]
    prompt_tokens, pause = longest_pause(port, questions[0], " ".join(questions * 4))
    statuses, resident = list[int](), [resident_mib(pid)]
    with ThreadPoolExecutor(_CLIENTS) as pool:
        for first in range(0, requests, 100):
            numbers = range(first, min(first + 100, requests))
            statuses += pool.map(lambda i: careless(port, questions[i % _QUESTIONS], i), numbers)
            resident.append(resident_mib(pid))
    runs.append(answered(port, bodies, _CLIENTS))
    return {
        "one_client": [rate for _, rate in runs[:-1:2]],
        "eight_clients": [rate for _, rate in runs[1::2]],
        "eight_clients_afterwards": runs[-1][1],
        "with_high_max_tokens": [rate for _, rate in generous_runs],
        "same_answers": all(texts == runs[0][0] for texts, _ in runs + generous_runs),
        "long_answers": [rate for _, rate in long_runs],
        "same_long_answers": long_runs[0][0] == long_runs[1][0],
        "long_prompt": {"tokens": prompt_tokens, "longest_pause_of_another": pause},
        "statuses": {status: statuses.count(status) for status in sorted(set(statuses))},
        "resident_mib": list(map(round, resident)),
    }


def main(flags: Flags) -> None:
    command = sys.executable, "-P", "-m", "longloom.gpt2_qa.serve", "--port=0", "--workdir"
    with subprocess.Popen([*command, flags.workdir], stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or ():
                print(line, end="", file=sys.stderr)
                if found := re.search(r"at http://127.0.0.1:(\d+)", line):
                    write_json(measure(int(found[1]), server.pid, flags.requests), indent=2)
                    break
        finally:
            server.terminate()


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
