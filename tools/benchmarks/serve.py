"""`serve` against `Inspector`: the same answers under load, flat memory, and the time that HTTP adds."""

import json
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from occlusion_anomaly import Inspector
from occlusion_anomaly.io.sources import list_sources

from .accuracy import COMMAND

CLIENTS, MEMORY_SAMPLES = 4, 10


def benchmark_serve(model: Path, images: Sequence[Path], out: Path, requests: int) -> str:
    paths, inspector, own = [Path(each.shown) for each in list_sources(images)], Inspector(model), threading.local()
    bodies = [path.read_bytes() for path in paths]
    expected = [json.loads(json.dumps(inspector(path).to_json()["parts"])) for path in paths]
    command = [*COMMAND, "serve", str(model), "--out", str(out), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        address = next(line for line in server.stderr if "Serving on" in line).split("//")[1].strip()

        def post(number: int) -> Any:
            own.connection = getattr(own, "connection", None) or HTTPConnection(address)
            own.connection.request("POST", "/inspect", bodies[number % len(bodies)])
            return json.load(own.connection.getresponse())

        try:
            times = []
            for number, path in enumerate(paths * 2):  # in turns, with a pause in which the server writes its results
                start = time.perf_counter()
                inspector(path)
                judged = time.perf_counter()
                post(number)
                times.append((judged - start, time.perf_counter() - 2 * judged + start))
                time.sleep(0.05)
            same, megabytes, start = 0, [], time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as pool:
                checks = pool.map(lambda i: post(i).get("parts") == expected[i % len(paths)], range(requests))
                for number, agrees in enumerate(checks, 1):
                    same += agrees
                    if number % max(1, requests // MEMORY_SAMPLES) == 0:
                        megabytes.append(round(psutil.Process(server.pid).memory_info().rss / 1e6))
            seconds = time.perf_counter() - start
        finally:
            server.terminate()
    alone, added = 1000 * np.median(times, axis=0)
    lines = [f"Inspector decodes and judges in {alone:.1f} ms; one client waits {added:.1f} ms longer (medians)."]
    lines += [f"{CLIENTS} clients: {same} of {requests} answers are Inspector's, in {seconds:.0f} s."]
    return "\n".join([*lines, f"The server's memory after each tenth, in MB: {megabytes}"])
