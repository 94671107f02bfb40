"""Measure the memory of a very long run, and the cost of checkpoints and of a second process.

    python experiments/benchmarks/large_runs.py

Needs Linux and two idle cores. Two processes on loopback get a core each, against one with both.
"""

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PERIODS, ROUNDS = 200, 3
CORES = sorted(os.sched_getaffinity(0))[:2]


def work(paths: int, checkpoint: bool = False, port: int = 0, host: int = 0) -> None:
    """Print the seconds of one warm run, and the process's peak memory in MiB."""
    os.sched_setaffinity(0, [CORES[host]] if port else CORES)
    import jax

    if port:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, host, coordinator_bind_address=address)
    import jaxlearn as jl

    def run(paths: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "state" if checkpoint else None
            model = jl.gaussian.Vives()
            jl.monte_carlo(model, paths, PERIODS, record="error", checkpoint=path, progress=False)

    run(100_000)
    start = time.perf_counter()
    run(paths)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([time.perf_counter() - start, peak]))


def measure(paths: int, checkpoint: bool = False, hosts: int = 1) -> list[float]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1] if hosts > 1 else 0
    codes = (
        f"import large_runs; large_runs.work{paths, checkpoint, port, i}" for i in range(hosts)
    )
    options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", code], **options) for code in codes]
    return max(json.loads(x.communicate()[0].splitlines()[-1]) for x in processes)


def main() -> None:
    for power in (8, 10):
        seconds, peak = measure(10**power // PERIODS)
        print(f"10^{power} path-periods: {seconds:.2f} s, {peak:.0f} MiB", flush=True)
    cases = {"plain": {}, "checkpoint": {"checkpoint": True}, "two processes": {"hosts": 2}}
    rounds = [[measure(10**7, **case)[0] for case in cases.values()] for _ in range(ROUNDS)]
    best = list(map(min, zip(*rounds, strict=True)))
    for name, seconds in zip(cases, best, strict=True):
        print(f"{name:14}{seconds:6.2f} s  {seconds / best[0] - 1:+.1%}")


if __name__ == "__main__":
    main()
