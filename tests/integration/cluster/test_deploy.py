import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from support.cluster import TIMEOUT_SECONDS, start_process

DEPLOY = Path(__file__).parents[3] / "deploy"


def test_compose_publishes_on_loopback_only():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert {port.split(":")[0] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_dtex_is_installed_only_from_checkout():
    installs = [line for path in DEPLOY.iterdir() for line in path.read_text().splitlines() if "pip install" in line]
    assert [line.split()[-1] for line in installs] == ['"/source[s3]"']


def write_executable(path, script):
    path.write_text(f"#!/usr/bin/env bash\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def run_slurm_job(tmp_path):
    """Return a function that runs slurm.sh on node 0 of an allocation with `slot_counts` slots per node."""
    if not shutil.which("openssl"):
        pytest.skip("slurm.sh needs openssl to create a certificate")
    shared_directory = tmp_path / "shared"
    shared_directory.mkdir()
    write_executable(
        tmp_path / "srun", f'exec "{sys.executable}" "{Path(__file__).parents[2] / "support" / "fake_srun.py"}" "$@"'
    )

    def run_job(slot_counts, *arguments):
        environment = os.environ | {
            "PATH": os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]]),
            "SLURM_NTASKS": str(sum(slot_counts)),
            "SLURM_TASKS_PER_NODE": ",".join(map(str, slot_counts)),
            "SLURM_NODEID": "0",
            "SLURM_PROCID": "0",
            "SLURMD_NODENAME": "127.0.0.1",
        }
        command = ["bash", DEPLOY / "slurm.sh", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with start_process(command, env=environment, cwd=shared_directory, **pipes) as job:
            stdout, stderr = job.communicate(timeout=TIMEOUT_SECONDS)
        assert not list(shared_directory.iterdir())
        return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)

    return run_job


def test_slurm_script_runs_job_over_tls(run_slurm_job, images, baseline, run_dtex):
    result = run_slurm_job([2, 1], "classify", baseline.directory, images.train)
    assert result.returncode == 0, result.stderr
    assert "tls://127.0.0.1" in result.stderr
    assert result.stdout == run_dtex("classify", baseline.directory, images.train).stdout


@pytest.mark.parametrize("slot_counts", [[4], [2, 2], [1, 3], [3, 3, 1]], ids=str)
def test_slurm_script_runs_one_process_per_slot(run_slurm_job, tmp_path, slot_counts):
    log = tmp_path / "processes.log"
    dask_script = f"""echo "$SLURM_NODEID $1" >>"{log}"
        role=$1
        until [[ $1 == --scheduler-file ]]; do shift; done
        if [[ $role == scheduler ]]; then echo '}}' >"$2"; fi
        exec sleep {TIMEOUT_SECONDS}"""
    dtex_script = f"""echo "$SLURM_NODEID client" >>"{log}"
        until (($(wc -l <"{log}") >= {sum(slot_counts)})); do sleep 0.05; done
        echo "$2"
        exit 3"""
    write_executable(tmp_path / "dask", dask_script)
    write_executable(tmp_path / "dtex", dtex_script)
    result = run_slurm_job(slot_counts, "classify", "my $model")
    assert (result.returncode, result.stdout) == (3, "my $model\n"), result.stderr
    node_indices, roles = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert Counter(map(int, node_indices)) == dict(enumerate(slot_counts))
    assert Counter(roles) == {"scheduler": 1, "client": 1, "worker": sum(slot_counts) - 2}


def test_slurm_script_fails_if_scheduler_exits(run_slurm_job, tmp_path):
    write_executable(tmp_path / "dask", "exit 1")
    result = run_slurm_job([2, 1], "--version")
    assert result.returncode == 1
    assert "The scheduler has exited" in result.stderr
