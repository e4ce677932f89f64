"""`dynascope run` on jobs of several processes."""

import errno
import json

import pytest

from dynascope.capture.ranks import find_rank
from dynascope.cli import main
from dynascope.recording import folder, load, load_all

pytestmark = pytest.mark.usefixtures("torch")

RUN = ("-m", "dynascope", "run", "-o", "dump")
FSDP = """
    import sys, torch, torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def train(rank, store):
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
        torch.manual_seed(0)
        blocks = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()) for _ in range(2)]
        model, mesh = torch.nn.Sequential(*blocks), init_device_mesh("cpu", (2,))
        for block in blocks:
            block.forward = torch.compile(block.forward, backend="aot_eager")
            fully_shard(block, mesh=mesh)
        fully_shard(model, mesh=mesh)
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(6):
            loss = model(torch.randn(4, 8) + rank).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        sys.stdout.write(f"losses {rank} {losses}\\n")
        dist.barrier()
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
"""


def roots(path):
    return [dump.root.relative_to(path).as_posix() for dump in load_all(path)]


def test_spawned_ranks_train_under_fsdp2_as_they_do_without(python, tmp_path, capsys):
    plain = python("job.py", tmp_path / "first", files={"job.py": FSDP})
    seen = python(*RUN, "--numerics", "--profile", "job.py", tmp_path / "second")
    assert seen.returncode == 0, seen.stderr
    losses = [
        sorted(line for line in each.stdout.split("\n") if line.startswith("losses"))
        for each in (plain, seen)
    ]
    assert len(losses[0]) == 2
    assert losses[0] == losses[1]
    assert roots(tmp_path / "dump") == ["rank_0", "rank_1"]
    for dump in load_all(tmp_path / "dump"):
        assert dump.recording.complete
        assert not dump.recording.faults
        assert any(check.compared for check in dump.recording.checks)
    main(["why", str(tmp_path / "dump"), "--json"])
    answer = json.loads(capsys.readouterr().out)
    assert (answer["ranks"], answer["findings"], len(answer["rank_groups"])) == (["rank_0", "rank_1"], [], 1)
    assert answer["profile"][0]["calls"] > 0


WORKERS = """
    import multiprocessing, subprocess, sys
    import torch._dynamo

    def idle():
        assert "dynascope.capture.session" not in sys.modules or sys.argv[1:] != ["spawned"]

    def work():
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))

    if __name__ == "__main__" and sys.argv[1:] == ["alone"]:
        work()
    elif __name__ == "__main__":
        for method, target in [("fork", idle), ("fork", work), ("spawn", idle), ("spawn", work)]:
            sys.argv[1:] = ["spawned"] * (method == "spawn")
            process = multiprocessing.get_context(method).Process(target=target)
            process.start()
            process.join()
            assert process.exitcode == 0
        subprocess.run([sys.executable, __file__, "alone"], check=True)
"""


def test_each_child_that_compiles_gets_a_dump_and_the_next_run_clears_them(python, tmp_path):
    result = python(*RUN, "job.py", files={"job.py": WORKERS})
    assert result.returncode == 0, result.stderr
    assert roots(tmp_path / "dump") == ["process_1", "process_2", "process_3"]
    assert all(dump.recording.complete and dump.recording.graphs for dump in load_all(tmp_path / "dump"))
    assert not (tmp_path / "dump/manifest.json").exists()
    assert str(tmp_path / "dump/index.html") in result.stderr.split("\n")[-2]
    python(*RUN, "job.py", "alone")
    assert roots(tmp_path / "dump") == ["."]


def test_a_child_forked_before_torch_is_imported(python, tmp_path):
    script = """
        import os, sys

        if os.fork() == 0:
            import torch
            torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        else:
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    result = python(*RUN, "job.py", files={"job.py": script})
    assert result.returncode == 0, result.stderr
    assert load_all(tmp_path / "dump")[0].recording.graphs


def test_the_environment_switches_capture_on_for_some_ranks(python, tmp_path):
    job = {"DYNASCOPE_RUN": "-o 'the dump' --ranks 1-2", "SLURM_NTASKS": "4"}
    for rank in "01":
        python("job.py", "alone", files={"job.py": WORKERS}, env={**job, "SLURM_PROCID": rank})
    assert roots(tmp_path / "the dump") == ["rank_1"]
    python("-c", "import torch._dynamo", env={**job, "SLURM_PROCID": "1"})
    assert not (tmp_path / "the dump/rank_1").exists()  # It would pass for this run's.
    wrong = python("job.py", "alone", env={"DYNASCOPE_RUN": "--ranks one"})
    assert wrong.returncode == 0
    assert "runs without capture: DYNASCOPE_RUN: argument --ranks" in wrong.stderr


@pytest.mark.parametrize(
    "names",
    [
        ("SLURM_PROCID", "SLURM_NTASKS"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
    ],
)
def test_launchers_give_the_rank(monkeypatch, names):
    for values, expected in (("24", (2, 4)), ("01", (None, None))):
        for name, value in zip(names, values, strict=True):
            monkeypatch.setenv(name, value)
        assert find_rank() == expected


def test_a_late_process_group_and_a_change_of_placement(python, tmp_path, capsys):
    script = """
        import torch, torch._dynamo, torch.distributed as dist
        from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
        mesh, double = init_device_mesh("cpu", (2,)), torch.compile(lambda x: x * 2, backend="aot_eager")
        double(DTensor.from_local(torch.ones(2, 4), mesh, [Shard(0)]))
        double(DTensor.from_local(torch.ones(4, 4), mesh, [Replicate()]))
        triple = torch.compile(lambda y: y * 3, backend="aot_eager")
        triple(DTensor.from_local(torch.ones(2, 4), mesh, [Shard(0)]))
        triple(DTensor.from_local(torch.ones(7, 9), mesh, [Replicate()]))
    """
    result = python(*RUN, "job.py", files={"job.py": script})
    assert roots(tmp_path / "dump") == ["rank_1"], result.stderr
    assert not (tmp_path / "dump/manifest.json").exists()
    main(["why", str(tmp_path / "dump")])
    said = capsys.readouterr().out
    assert "DTensor placement of x changed: Shard(dim=0) -> Replicate()" in said
    assert "shape of x" not in said
    assert "DTensor placement of y changed" in said
    assert "shape of y" in said
    timed = python("-m", "dynascope", "bench", "dump")
    assert "its inputs are DTensors" in timed.stdout + timed.stderr


LATE_GROUP = """
    import torch, torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def work(rank):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
        torch.compile(lambda x: x * 2, backend="eager")(torch.ones(1))

    if __name__ == "__main__":
        torch.multiprocessing.start_processes(work, start_method="fork")
"""


def test_a_rank_that_is_left_out_stops_recording_when_its_group_starts(python, tmp_path, capsys):
    result = python(*RUN, "--ranks", "0", "job.py", files={"job.py": LATE_GROUP})
    assert result.returncode == 0, result.stderr
    (dump,) = load_all(tmp_path / "dump")
    assert len(dump.recording.graphs) == 1
    main(["why", str(tmp_path / "dump")])
    assert "as --ranks leaves it out" in " ".join(capsys.readouterr().out.split())


def test_ranks_that_match_no_process(python):
    script = "".join(line for line in LATE_GROUP.splitlines(keepends=True) if "x + 1" not in line)
    result = python(*RUN, "--ranks", "5", "job.py", files={"job.py": script})
    assert result.returncode == 0, result.stderr
    assert "none of the ranks given to --ranks compiled anything" in result.stderr


def test_a_merged_page_that_cannot_be_written_is_reported(python):
    script = LATE_GROUP.replace("import torch,", "import torch._dynamo,")
    script += "        open('dump/process_1/manifest.json', 'w').write('{')\n"
    result = python(*RUN, "job.py", files={"job.py": script})
    assert result.returncode == 0, result.stderr
    assert "the page for all of the program's processes was not written" in result.stderr


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_gets_its_dump(capture, torch, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(folder.FileLock, "acquire", refuse)
    with capture() as run:
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        assert folder.claim(run.root).root.name == "process_1"
    assert load(run.root).recording.graphs
