"""benchmarks/gpu.py on the stand-in, so that a card's time is not spent on slips."""

import json
import os
import time

import pytest

from conftest import ROOT


@pytest.fixture
def gpu(stand_in, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    import gpu
    import gpu_jobs
    import gpu_peers
    import gpu_sweep

    # Every job runs, on data that the simulator gets through at once.
    tables = gpu_jobs.tables
    for module in (gpu_jobs, gpu_sweep):
        monkeypatch.setattr(
            module,
            "tables",
            lambda cupy, shape, dtype: tables(cupy, (min(shape[0], 2), 6, 4), dtype),
        )
    monkeypatch.setattr(gpu_peers, "SECONDS_EACH", 0)
    monkeypatch.setattr(gpu_jobs, "available", lambda: ["cupy"])
    monkeypatch.setenv("BATCHPCA_KERNELS", "never")
    return gpu


@pytest.fixture
def command(gpu, tmp_path):
    def run(*arguments):
        status = gpu.main([*arguments, "--scale=1e-9", f"--output={tmp_path / 'gpu.json'}"])
        return status, json.loads((tmp_path / "gpu.json").read_text())

    return run


def test_the_benchmarks_and_the_sweep_are_saved_with_the_machine(command):
    status, report = command("bench", "sweep")
    assert [row for row in report["bench"] + report["sweep"] if not row.get("ours")] == []
    assert (status, report["machine"]["card"], report["machine"]["driver_cuda"]) == (
        0,
        "Stand-in GPU",
        "13.0",
    )
    assert report["bench"][0]["ratio"] > 0
    assert report["sweep"][0]["winner"] in ("thread", "block")


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_the_other_peers(command, monkeypatch, peer):
    # JAX's threads would outlive the test, and warn in every later fork.
    if not os.environ.get("BATCHPCA_TEST_PEERS"):
        pytest.skip("set BATCHPCA_TEST_PEERS=1 where benchmarks/requirements.txt is installed")
    monkeypatch.setattr("gpu_jobs.available", lambda: [peer])
    status, report = command("bench")
    assert status == 0
    assert report["bench"][0]["fastest_peer"] == peer


def test_a_job_that_fails_or_finds_no_time_is_recorded(command, monkeypatch):
    monkeypatch.setattr("formulas.spectrum", lambda xp, X, by_product: (X[:, 0],))
    status, report = command("bench", "--only=spectrum")
    assert status == 1
    assert "disagree" in report["bench"][0]["error"]
    assert "out of time" in command("sweep", "--seconds=1e-9")[1]["sweep"][-1]["skipped"]


def test_the_tests_fail_without_a_card(command):
    status, report = command("tests", "--only=no_such_test")
    assert (status, report["tests"]["passed"]) == (1, False)


def test_the_tests_are_shared_out_and_stopped_in_time(gpu):
    report = gpu.run_tests("test_the_choice_of_solver", time.monotonic() + 100, variables={})
    assert report["passed"]
    assert sum(int(line.split()[0]) for line in report["summaries"] if "passed" in line) == 8
    assert gpu.run_tests("cuda", 0, variables={})["summaries"][0].endswith("out of time")


def test_the_command_fails_without_a_gpu(gpu, stand_in):
    stand_in.cuda.runtime.driverGetVersion = lambda: 0
    with pytest.raises(SystemExit, match="needs a GPU: CuPy finds no NVIDIA driver"):
        gpu.main([])
    with pytest.raises(SystemExit, match="2"):
        gpu.main(["benchmarks"])
