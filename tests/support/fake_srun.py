"""A fake srun that starts each task locally, with the node index that block distribution gives it."""

import argparse
import os
import signal
import subprocess
import sys
import time


def distribute_tasks(task_count, slot_counts):
    """Return each task's node index. As in srun(1), each node gets one task, and the rest fill the nodes in order."""
    if task_count > sum(slot_counts):
        sys.exit("srun: error: More processors requested than permitted")
    node_indices = list(range(len(slot_counts)))
    for node_index, slot_count in enumerate(slot_counts):
        node_indices += [node_index] * (slot_count - 1)
    return sorted(node_indices[:task_count])


def run_step():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--ntasks", type=int, required=True)
    parser.add_argument("--kill-on-bad-exit", type=int, default=0)
    parser.add_argument("--wait")
    parser.add_argument("--export", choices=["ALL"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    slot_counts = [int(count) for count in os.environ["SLURM_TASKS_PER_NODE"].split(",")]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    tasks = []
    try:
        for rank, node_index in enumerate(distribute_tasks(options.ntasks, slot_counts)):
            environment = os.environ | {"SLURM_PROCID": str(rank), "SLURM_NODEID": str(node_index)}
            tasks.append(subprocess.Popen(options.command, env=environment))
        while True:
            statuses = [task.poll() for task in tasks]
            if None not in statuses or (options.kill_on_bad_exit and any(statuses)):
                return max(abs(status or 0) for status in statuses)
            time.sleep(0.05)
    finally:
        for task in tasks:
            task.kill()


if __name__ == "__main__":
    sys.exit(run_step())
