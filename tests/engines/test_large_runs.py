"""Several devices, several hosts, and runs that are killed."""

import contextlib
import errno
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import long_job
import numpy as np
import pytest
from helpers import close
from long_job import Walk

import jaxlearn as jl
from jaxlearn.core import checkpoints


@contextlib.contextmanager
def started(job, folder, hosts=1, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = [sys.executable, "-c", "import long_job; long_job.main()", job, str(folder)]
    options = {"env": os.environ | {"JAX_PLATFORMS": "cpu"} | environment, "text": True}
    options["cwd"] = Path(__file__).parent
    processes = [
        subprocess.Popen(
            command + [port, str(host)] * (hosts > 1),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **options,
        )
        for host in range(hosts)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def finished(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)


def paths_saved(folder):
    with np.load(folder / "state") as saved:
        return saved["count_0"]


@pytest.fixture(scope="module")
def unbroken():
    return long_job.long()


@pytest.mark.slow
@pytest.mark.parametrize(("hosts", "devices"), [(1, 3), (2, 1)])
def test_devices_and_hosts_give_the_same_answers(tmp_path, hosts, devices):
    with started("all", tmp_path, hosts, JAX_NUM_CPU_DEVICES=str(devices)) as processes:
        short, one = long_job.short().to_xarray(), jl.monte_carlo(Walk(), 1, 8)
        outputs = [finished(process) for process in processes]
    for host, output in enumerate(outputs):
        found = jl.load(tmp_path / f"short-{host}.nc")
        assert found.attrs == short.attrs
        for name in short:
            close(found[name], short[name], rtol=1e-12)
        close(jl.load(tmp_path / f"one-{host}.nc")["x_mean"], one.mean["x"])
        close(jl.load(tmp_path / f"grid-{host}.nc")["value"], np.linspace(0, 1, 100_003) ** 2)
        close(np.load(tmp_path / f"paths-{host}.npy"), jl.simulate(Walk(), 20_000, 8)["x"])
        assert ("different jobs" in output) == (hosts > 1)


@pytest.mark.slow
def test_a_run_that_is_killed_in_a_write_and_again_resumes_to_the_same_bits(tmp_path, unbroken):
    with started("stall", tmp_path) as (process,):
        wait_for(tmp_path / "writing", process)
    first = paths_saved(tmp_path)
    assert len(list(tmp_path.glob(".jaxlearn*"))) == 1
    with started("run", tmp_path) as (process,):
        while paths_saved(tmp_path) == first and process.poll() is None:
            time.sleep(0.005)
    assert 0 < first < paths_saved(tmp_path) < unbroken.paths
    resumed = long_job.long(checkpoint=tmp_path / "state")
    assert resumed.to_xarray().identical(unbroken.to_xarray())
    assert not list(tmp_path.glob(".jaxlearn*"))


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_host_dies_the_other_stops_and_the_run_resumes(tmp_path, unbroken, victim):
    with started("run", tmp_path, hosts=2) as processes:
        wait_for(tmp_path / "state", processes[0])
        processes[victim].kill()
        assert processes[1 - victim].wait(timeout=300) != 0
    assert 0 < paths_saved(tmp_path) < unbroken.paths
    if victim:
        with started("run", tmp_path, hosts=2) as processes:
            list(map(finished, processes))
        close(jl.load(tmp_path / "long-1.nc")["x_variance"], unbroken.variance["x"], rtol=1e-12)
    resumed = long_job.long(checkpoint=tmp_path / "state")
    close(resumed.variance["x"], unbroken.variance["x"], rtol=1e-12)


def small(path, model=Walk(), paths=2000, **options):  # noqa: B008
    return jl.monte_carlo(model, paths, 8, quantiles=[0.3], checkpoint=path, **options)


def test_another_jobs_checkpoint_and_any_other_file_are_refused_and_kept(tmp_path):
    path = tmp_path / "state"
    expected = small(path).to_xarray()
    whole = path.read_bytes()
    for words, changes in [
        ("drift is 0.1 there and 0.2 here", {"model": Walk(0.2)}),
        ("paths is 2000 there", {"paths": 2001}),
        ("seed is 0 there", {"seed": 1}),
        ("record is", {"record": {"x": lambda o: 2 * o["x"]}}),
    ]:
        with pytest.raises(jl.InputError, match=f"state is from another job: {words}"):
            small(path, **changes)
    assert path.read_bytes() == whole

    flips = np.random.default_rng(0).integers(len(whole), size=5)
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in flips]
    for content in (b"", b"my notes", whole[:-30], *flipped):
        path.write_bytes(content)
        with pytest.raises(jl.InputError, match="state is damaged or is not a checkpoint"):
            small(path)
        assert path.read_bytes() == content
    path.write_bytes(whole)
    assert small(path).to_xarray().identical(expected)
    with pytest.raises(jl.InputError, match="not a writable folder"):
        small(tmp_path / "missing" / "state")


def test_a_model_whose_code_changed_does_not_resume(tmp_path):
    def version(scale):
        class Edited(Walk):
            def step(self, state, draws, t):
                return state, {"x": scale * draws["step"]}

        return Edited()

    jl.monte_carlo(version(1), 1, 2, checkpoint=tmp_path / "state")
    with pytest.raises(jl.InputError, match="first path has other values of x"):
        jl.monte_carlo(version(2), 1, 2, checkpoint=tmp_path / "state")


def test_a_full_disk_costs_neither_the_checkpoint_nor_the_run(tmp_path, monkeypatch):
    savez, writes = np.savez, []

    def filling(file, **arrays):
        writes.append(arrays["done"])
        if len(writes) > 1:
            file.write(b"half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", filling)
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    with pytest.warns(RuntimeWarning, match="No space left"):
        whole = long_job.grid(checkpoint=tmp_path / "state")
    monkeypatch.undo()
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    assert 0 < np.load(tmp_path / "state")["done"] < whole.size
    with pytest.raises(jl.InputError, match="function gave other values"):
        long_job.grid(lambda m: m.drift**3, checkpoint=tmp_path / "state")
    assert long_job.grid(checkpoint=tmp_path / "state").identical(whole)


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    path = shutil.copy(Path(__file__).parent.parent / "saved" / "checkpoint-1.npz", tmp_path)
    options = {"periods": 3, "record": "error", "bins": {"error": [-1, 1]}, "target_stderr": 3e-3}
    assert np.load(path)["count_0"] == 4096
    resumed, fresh = (
        jl.monte_carlo(jl.gaussian.Vives(), checkpoint=x, **options) for x in (path, None)
    )
    assert resumed.paths == fresh.paths > 4096
    close(resumed.variance["error"], fresh.variance["error"], rtol=1e-12)
    assert (resumed.histogram["error"] == fresh.histogram["error"]).all()
