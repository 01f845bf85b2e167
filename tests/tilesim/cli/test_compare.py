import csv
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

DOUBLE = "compare m.py:double --tiles 8 --strategy linear"


def test_the_winners_are_the_fastest_that_fit_and_no_number_is_cut(tilesim, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    line = "compare image-pipeline --tiles 8 --dim batch=1 --target mk2,tiny.toml"
    results = tilesim(f"{line} --json").results
    assert [r["strategy"] for r in results] == ["linear", "direct", "unwind", "search"] * 2
    best = min(r["cycles"] for r in results[:4])
    rows = [row for row in tilesim(line).out.splitlines() if row.endswith(("%", "winner", "fit"))]
    for result, row in zip(results, rows, strict=True):
        assert ("winner" in row) == (result["fits"] and result["cycles"] == best)
        assert f"{result['total_bytes']:,}" in row


def test_a_sweep_is_one_table_with_items_a_second_and_no_lone_winner(tilesim, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    line = "compare image-pipeline m.py:double --tiles 8 --strategy linear --dim batch=2,4"
    line += " --dim height=8 --dim width=8 --dim rows=3,5"
    text, results = tilesim(line).out, tilesim(f"{line} --json").results
    assert text.count("items/s") == 2 and "winner" not in text
    rows = [row.split() for row in text.splitlines() if row.endswith("fits")]
    for row, result, size, items in zip(rows, results, "2435", (2, 4, 1, 1), strict=True):
        assert result["items_per_second"] == pytest.approx(items / result["total_seconds"])
        assert row[0] == size and f"{items / result['total_seconds']:,.0f}" in row
        assert f"{result['seconds'] * 1e6:.2f}" in row


def test_a_dim_applies_to_the_models_that_have_it(tilesim):
    results = tilesim(f"{DOUBLE} m.py:pixels --dim rows=2,1 --json").results
    assert [r["dims"].get("rows") for r in results] == [2, 1, None]


def test_options_are_swept_and_recorded(tilesim):
    line = f"{DOUBLE} --precision model,half --memory-proportion 0.3,.3,1 --json"
    results = tilesim(f"{line} --csv r.csv --html r.html --jobs 2").results
    expected = [("model", 0.3), ("model", 1), ("half", 0.3), ("half", 1)]
    assert [(r["precision"], r["memory_proportion"]) for r in results] == expected
    assert results[2]["total_bytes"] < results[0]["total_bytes"]
    assert results[0]["seconds"] == pytest.approx(results[0]["cycles"] / 1.33e9)
    assert results == tilesim(line).results
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert [(r["precision"], float(r["memory_proportion"])) for r in rows] == expected
    assert "precision=half" in Path("r.html").read_text(encoding="utf-8")


def test_a_failed_case_is_a_row_and_names_are_not_formulas(tilesim):
    Path("=s.py").write_text("def mine(tensor, target):\n    return None\n")
    done = tilesim(f"{DOUBLE},=s.py:mine --dim rows=1,13 --csv r.csv --html r.html")
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert done.status == 0
    assert [row["strategy"] for row in rows] == ["linear", "'=s.py:mine"] * 2
    assert ["unlucky" in row["error"] for row in rows] == [False, False, True, True]
    assert "unlucky" in Path("r.html").read_text(encoding="utf-8")
    assert tilesim(f"{DOUBLE} --dim rows=13").status == 2


def test_an_interrupt_keeps_the_finished_rows(tilesim):
    done = tilesim(f"{DOUBLE} --dim rows=1,99,2 --json --csv r.csv")
    assert (done.status, [r["dims"]["rows"] for r in done.results]) == (130, [1])
    assert len(Path("r.csv").read_text().splitlines()) == 2


def test_a_worker_that_dies_costs_one_row(tilesim):
    first, dead, *rest = tilesim(f"{DOUBLE} --dim rows=3,66,1,2 --jobs 2 --json").results
    assert "died (status 3)" in dead["error"]
    assert [first, *rest] == tilesim(f"{DOUBLE} --dim rows=3,1,2 --json").results


CLUSTER = """
import sys
from distributed import LocalCluster

with LocalCluster(
    n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None,
    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdout = sys.stderr
    sys.stdin.read()
"""


def test_a_cluster_that_cannot_see_the_files_gives_the_same_rows(
    tilesim, onnx_model, tmp_path_factory, monkeypatch
):
    pytest.importorskip("distributed")
    from tilesim.lab import cluster

    Path("neighbour_of_s.py").write_text("LAYOUT = None\n")
    Path("s.py").write_text("from neighbour_of_s import LAYOUT\nmine = lambda *_: LAYOUT\n")
    line = f"{DOUBLE},s.py:mine net.onnx --dim n=2 --target tiny.toml --precision half --json"
    local = tilesim(line).results
    assert not any("error" in result for result in local)

    def pack_and_remove(cases, pack=cluster.pack):
        parcel = pack(cases)
        if any(case.model == "net.onnx" for case in cases):
            for name in ("neighbour_of_s.py", "s.py", "net.onnx", "net.data", "tiny.toml"):
                Path(name).unlink()
        return parcel

    monkeypatch.setattr(cluster, "pack", pack_and_remove)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    elsewhere = tmp_path_factory.mktemp("workers")
    with subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=elsewhere, **pipes) as process:
        address = process.stdout.readline().strip()
        assert tilesim(f"{line} --scheduler {address}").results == local


@contextmanager
def mortal_workers(count):
    """The address of a scheduler on the loopback, whose workers have four threads and no nanny."""
    distributed = pytest.importorskip("distributed")
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=options
    ) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads=4"]
        command += ["--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        workers = [subprocess.Popen(command, **quiet) for _ in range(count)]
        try:
            cluster.wait_for_workers(count, timeout=120)
            yield address
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_case_that_kills_its_workers_fails_alone_and_the_last_death_ends_a_sweep(
    tilesim, monkeypatch
):
    line = "compare m.py:double --tiles 8 --strategy unwind --json"
    healthy = tilesim(f"{line} --dim rows=1,2,3").results
    with mortal_workers(3) as address:
        done = tilesim(f"{line} --dim rows=66,1,2,3 --scheduler {address}")
        assert done.status == 0
        killer, *rest = done.results
        assert killer["error"] == "every worker that tried it died"
        assert rest == healthy

        monkeypatch.setattr("tilesim.lab.cluster.WORKER_SECONDS", 1)
        ended = tilesim(f"{line} --dim rows=1,66,2 --scheduler {address}")
    assert ended.status == 2
    assert f"the last worker of {address} died" in ended.err
    assert ended.results == healthy[:1]


def test_a_scheduler_that_does_not_answer_is_named(tilesim, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("tilesim.lab.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        refused = tilesim(f"{DOUBLE} --scheduler {address}")
    assert refused.status == 2
    assert f"cannot reach a Dask scheduler at {address}" in refused.err


def test_a_scheduler_without_dask_names_the_extra(tilesim, monkeypatch):
    monkeypatch.delitem(sys.modules, "tilesim.lab.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    refused = tilesim(f"{DOUBLE} --scheduler unused")
    assert refused.status == 2
    assert "'dask' extra" in refused.err
