"""Times llama.cpp's greedy decoding, through its server on loopback.

Arguments: a GGUF file, the prompt, the tokens of an answer, and the number of answers. Prints a
line after the first token, and then each answer's seconds as a JSON list.
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time


def complete(port: int, prompt: str, tokens: int) -> bool:
    """Returns False while the server is still starting."""
    greedy = {"temperature": 0, "top_k": 1, "ignore_eos": True, "cache_prompt": False}
    body = json.dumps({"prompt": prompt, "n_predict": tokens, **greedy})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("POST", "/completion", body)
        except ConnectionRefusedError:
            return False
        return json.load(connection.getresponse()).get("tokens_predicted") == tokens


def main(model: str, prompt: str, tokens: str, answers: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["LONGLOOM_LLAMA_SERVER"], "--model", model, "--host", "127.0.0.1"]
    command += ["--port", str(port), "--threads", str(len(os.sched_getaffinity(0)))]
    command += ["--ctx-size", "256", "--parallel", "1", "--cache-ram", "0"]
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            while not complete(port, prompt, 1):
                if server.poll() is not None:
                    sys.exit("The server has ended.")
                time.sleep(0.05)
            print("First output.", flush=True)
            seconds = []
            for _ in range(int(answers)):
                start = time.perf_counter()
                if not complete(port, prompt, int(tokens)):
                    sys.exit("An answer was cut short.")
                seconds.append(time.perf_counter() - start)
            print(json.dumps(seconds))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
