"""Runs of `stoker finetune` that are killed, resumed or spoiled, alone and under mpirun."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from finetuning import ROUNDING, Job, execute, records, save_model

needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
# On this machine alone, whatever its cores and its user.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
for setting in [
    "pml ob1",
    "btl self,vader",
    "oob_tcp_if_include lo",
    "odls_base_sigkill_timeout 0",
]:
    MPIRUN += ["--mca", *setting.split()]


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    job.prepare()
    return job


def saved_steps(job):
    path = job.folder / "out/checkpoint.stoker"
    return len(load_file(path)["losses"]) if path.exists() else 0


@contextlib.contextmanager
def running(job, words):
    """Gives the process once it has written a new checkpoint."""
    before = saved_steps(job)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            while saved_steps(job) == before:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(job, device, dtype):
    flags = {"device": device, "dtype": dtype, "accumulate": 2, "warmup": 5, "threads": 2}
    for delay in [0, 0.001, 0.002, 0.003, 0.005, 0.008]:
        with running(job, job.words(steps=10**6, save_every=1, **flags)) as process:
            time.sleep(delay)
            process.kill()
    reached = saved_steps(job)
    assert job.run(steps=reached + 3, **flags)["resumed_from"] == reached
    job.run("unbroken", steps=reached + 3, **flags)
    assert job.files() == job.files("unbroken")


def test_a_run_that_was_killed_after_its_last_checkpoint_still_writes_the_model(job):
    job.run()
    whole = job.files()
    (job.folder / "out/model.safetensors").rename(job.folder / "out/model.safetensors.7.partial")
    assert job.run()["resumed_from"] == 6
    assert job.files() == whole


def test_a_resume_with_other_settings_is_refused_by_name(job):
    job.run()
    whole = job.files()
    assert "lr was 0.001, and is now 0.5" in job.refusal(lr=0.5)
    changes = {"batch": 3, "context": 8, "accumulate": 2, "warmup": 1, "weight-decay": 1, "clip": 2}
    changes |= {"seed": 1, "dtype": "bf16", "precision": "fast"}
    message = job.refusal(**changes)
    assert {line.split()[0] for line in message.splitlines()[1:]} == set(changes)
    assert "shuffle was true" in job.refusal(no_shuffle=True)
    assert "already at step 6" in job.refusal(steps=5)
    shutil.copytree(job.folder / "out", job.folder / "tuned")
    assert "model was llama" in job.refusal(model=job.folder / "tuned")
    job.data.write_text("\n".join(reversed(records())))
    assert "data was 610 tokens" in job.refusal()
    assert job.files() == whole


def test_a_damaged_or_newer_checkpoint_is_refused(job):
    job.run()
    path = job.folder / "out/checkpoint.stoker"
    whole, tensors = path.read_bytes(), load_file(path)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert (metadata["format"], metadata["version"]) == ("stoker-finetune", "1")
    save_file(tensors, path, metadata | {"version": "2"})
    assert "this Stoker reads version 1" in job.refusal()
    save_file(tensors | {"weights/model.norm.weight": tensors["losses"]}, path, metadata)
    assert "'weights/model.norm.weight' is missing or does not fit" in job.refusal()
    path.write_bytes(whole[:-1])
    assert "cut short" in job.refusal()


def test_no_other_model_or_run_is_overwritten(job):
    assert "holds a model, but no checkpoint" in job.refusal("model")
    assert "cannot make the folder" in job.refusal("data.jsonl")
    with running(job, job.words(steps=10**6, save_every=1)):
        assert "another run is writing" in job.refusal()


def test_a_full_disk_spoils_nothing(job):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    job.run(steps=3)
    before = job.files()
    failed = execute(job.words(), status=1, preexec_fn=limit_file_size)
    assert "checkpoint.stoker: File too large" in failed.stderr
    assert job.files() == before
    job.run()
    job.run("unbroken")
    assert job.files() == job.files("unbroken")


def test_a_loss_of_nan_leaves_the_last_checkpoint_that_was_sound(job):
    # The decay multiplies the matrices by -999 at each step, until something overflows.
    flags = {"lr": 1e-3, "weight_decay": 1e6, "save_every": 1}
    message = job.refusal(steps=100, **flags)
    sound = saved_steps(job)
    assert f"NaN after {sound + 1} steps" in message or f"infinite after {sound + 1}" in message
    assert f"The checkpoint of step {sound} is intact" in message
    assert set(job.files()) == {"checkpoint.stoker", "loss.svg"}
    assert np.isfinite(job.run(steps=sound, **flags)["losses"]).all()

    weights = job.weights("model")
    weights["model.norm.weight"][0] = np.nan
    save_file(weights, job.model / "model.safetensors")
    assert "the loss is NaN after 0 steps" in job.refusal("other")


def on_ranks(*commands):
    words = [word for command in commands for word in [":", "-n", "1", *command]]
    return MPIRUN + words[1:]


def run_on_two_ranks(job, *arguments, **flags):
    return json.loads(execute(on_ranks(*2 * [job.words(*arguments, **flags)])).stdout)


@needs_mpi
def test_two_ranks_match_one_with_the_doubled_batch(job):
    save_model(job.model, intermediate_size=20_000)  # Enough for two buckets.
    flags = {"steps": 4, "accumulate": 2, "context": 4, "clip": 0, "save_every": 0}
    two = run_on_two_ranks(job, "two", batch=2, **flags)
    one = job.run("one", batch=4, **flags)
    assert (two["ranks"], two["collectives"], one["collectives"]) == (2, "mpi", "none")
    np.testing.assert_allclose(two["losses"], one["losses"], atol=ROUNDING)
    start, together = job.weights("model"), job.weights("two")
    for name, alone in job.weights("one").items():
        assert np.linalg.norm(together[name] - alone) < 1e-3 * np.linalg.norm(alone - start[name])


@needs_mpi
@pytest.mark.in_software_too
def test_a_rank_on_a_gpu_works_with_one_on_the_cpu(job, device):
    if device == "cpu":
        pytest.skip("the CPU is the other rank")
    save_model(job.model, num_hidden_layers=1)
    flags = {"steps": 3, "accumulate": 2}
    words = on_ranks(job.words(**flags), job.words(device=f"{device}:0", **flags))
    losses = json.loads(execute(words).stdout)["losses"]
    np.testing.assert_allclose(losses, job.run("one", batch=4, **flags)["losses"], atol=ROUNDING)


@needs_mpi
def test_one_rank_on_cuda_goes_through_nccl(job, device):
    report = json.loads(execute(on_ranks(job.words(device=device))).stdout)
    assert report["collectives"] == ("nccl" if device == "cuda" else "none")
    assert report["losses"] == job.run("plain", device=device)["losses"]


@needs_mpi
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_lost_rank_ends_the_job_and_a_resume_gives_the_same_bits(job, fate):
    impatient = job.words(steps=10**6, save_every=2, timeout=2 if fate == signal.SIGSTOP else 600)
    with running(job, on_ranks(impatient, impatient)) as mpirun:
        lists = Path(f"/proc/{mpirun.pid}/task").glob("*/children")
        os.kill(max(int(rank) for path in lists for rank in path.read_text().split()), fate)
        message = mpirun.communicate(timeout=120)[1]
        assert mpirun.returncode != 0
    assert ("signal 9" if fate == signal.SIGKILL else "has not answered for 2 s") in message

    steps = saved_steps(job) + 2
    assert "ranks was 2, and is now 1" in job.refusal(steps=steps)
    assert run_on_two_ranks(job, steps=steps)["resumed_from"] == steps - 2
    run_on_two_ranks(job, "unbroken", steps=steps)
    assert job.files() == job.files("unbroken")


@needs_mpi
def test_ranks_with_other_data_are_refused(job):
    other = job.folder / "other.jsonl"
    other.write_text("\n".join(records()[1:]))
    failed = execute(on_ranks(job.words(), job.words(data=other)), status=1)
    assert "rank 1 differs from rank 0 in its data: 589 tokens" in failed.stderr
