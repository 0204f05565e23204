"""The graphs that a runner builds, on threads."""

import contextlib
import subprocess
import sys
from unittest.mock import Mock

import pytest

from dtex.execution.connection import ExecutionOptions


@pytest.fixture
def runner():
    with ExecutionOptions("threads", workers=2).open_runner() as runner:
        yield runner


def test_bag_elements_are_not_interpreted_as_tasks(runner):
    elements = [(len, "text"), [1, 2], {"key": (abs, -1)}, None]
    assert runner.compute_bag("Copying", runner.map_bags(lambda value: value, runner.create_bag(elements))) == elements


@pytest.mark.parametrize(
    ("max_group_size", "expected"),
    [(1, ["a", "b", "c", "d", "e"]), (2, ["ab", "cd", "e"]), (9, ["abcde"])],
)
def test_groups_are_consecutive_and_bounded(runner, max_group_size, expected):
    groups = runner.group_elements("".join, runner.create_bag("abcde"), max_group_size)
    assert runner.compute_bag("Grouping", groups) == expected


def test_reductions_keep_order_and_have_fan_in_of_eight(runner):
    expected = [list(range(8)), [8, 9]]
    root = runner.reduce_tasks(list, [runner.create_task(int, index) for index in range(10)])
    assert runner.compute_tasks("Reducing", [root]) == [expected]
    bag = runner.reduce_bags(list, [runner.create_bag([index]) for index in range(10)])
    assert runner.compute_bag("Reducing", bag) == [expected]


def test_progress_reaches_step_count():
    advance = Mock()
    progress = Mock(return_value=contextlib.nullcontext(advance))
    with ExecutionOptions("threads").open_runner(progress) as runner:
        assert runner.join_bag("Adding", runner.map_bags(abs, runner.create_bag([-1, -2, -3])), sum) == 6
    progress.assert_called_once_with("Adding", 3)
    assert advance.call_count == 3


def test_threads_compute_started_bags_together_and_once(runner):
    negate = Mock(side_effect=lambda value: -value, spec=abs, __name__="negate")
    bags = [runner.map_bags(negate, runner.create_bag(values)) for values in ([1, 2], [3])]
    for bag in bags:
        runner.start_bag(bag)
    assert (runner.join_bag("Negating", bags[0], list), negate.call_count) == ([-1, -2], 3)
    assert (runner.join_bag("Negating", bags[1], list), negate.call_count) == ([-3], 3)


def test_threads_import_neither_dask_array_nor_distributed():
    script = """
import sys
from dtex.execution.connection import ExecutionOptions
with ExecutionOptions("threads").open_runner() as runner:
    assert runner.compute_bag("Adding", runner.group_elements(sum, runner.create_bag([1, 2, 3]), 2)) == [3, 3]
print(*sys.modules.keys() & {"dask.array", "distributed"})
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stdout.split()) == (0, []), result.stderr
