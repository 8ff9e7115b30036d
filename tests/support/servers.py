"""Servers on loopback, each in a process that does not outlive its test."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_for_port(port, process):
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        assert process.poll() is None
        time.sleep(0.1)


def is_healthy(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/health", timeout=60):
            return True
    except OSError:
        return False


@contextlib.contextmanager
def running(command, key="", **environment):
    """Yields OpenAI's client for it, with the server's `process`."""
    import openai  # It takes a while, and some tests need only a port.

    port = free_port()
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"LONGLOOM_API_KEY": key, **environment}
    with subprocess.Popen(words, env=environment) as process:
        try:
            while not is_healthy(port):
                assert process.poll() is None
                time.sleep(0.2)
            with openai.OpenAI(
                base_url=f"http://127.0.0.1:{port}/v1",
                api_key=key or "none",
                max_retries=0,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            ) as client:
                client.process = process
                yield client
        finally:
            process.kill()


def our_server(family, run, *flags, key=""):
    command = sys.executable, "-P", "-m", f"longloom.{family}.serve", "--workdir", run, *flags
    return running(command, key)


def llama_server(file):
    program = shutil.which(os.environ.get("LONGLOOM_LLAMA_SERVER", "llama-server"))
    command = program or pytest.skip("llama.cpp could not be installed")
    return running([command, "--model", file, "--ctx-size", 256, "--parallel", 1, "--offline"])
