"""Lets processes work in turns: each sleeps, its model compiled, while the others are timed."""

import json
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

Report = dict[str, Any]
SPIN_SECONDS = 0.2  # how long a thread pool may keep a core busy after its last task


def follow(reports: Iterable[Report], folder: str) -> None:
    """In a timed process: hand over each report, and sleep until the next one is wanted."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"{folder}/turns")
        for report in reports:
            time.sleep(SPIN_SECONDS)
            connection.sendall(json.dumps(report).encode() + b"\n")
            if not connection.recv(1):
                return


def lead(command: list[str], env: dict[str, str], ranks: int, folder: str) -> Iterator[Report]:
    """The reports of a command whose ranks `follow`. If it fails, the last is {"error": why}."""
    errors = Path(folder, "errors")
    with socket.socket(socket.AF_UNIX) as server, errors.open("w") as log, ExitStack() as stack:
        server.bind(f"{folder}/turns")
        server.listen()
        server.settimeout(0.1)
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=log)
        streams = []
        while len(streams) < ranks and process.poll() is None:
            with suppress(TimeoutError):
                connection = stack.enter_context(server.accept()[0])
                streams.append(stack.enter_context(connection.makefile("rwb")))
        while len(streams) == ranks and all(lines := [stream.readline() for stream in streams]):
            yield json.loads(lines[0])
            for stream in streams:
                stream.write(b".")
                stream.flush()
    if status := process.wait():
        yield {"error": " ".join(errors.read_text().split())[-200:] or f"exit {status}"}
