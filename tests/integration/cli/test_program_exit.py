"""The program skips the interpreter's teardown, and must lose nothing by it."""

import subprocess
import sys

PROGRAM = """
import sys, tempfile, threading, time
import dtex.__main__ as entry_point

def run_command():
    global directory
    directory = tempfile.TemporaryDirectory(dir=sys.argv[1])
    threading.Thread(target=lambda: (time.sleep(0.2), print("thread finished", flush=True))).start()
    return 3

entry_point.main = run_command
sys.exit(entry_point.run_program())
"""


def test_exit_joins_threads_runs_finalizers_and_keeps_status(tmp_path):
    scratch_directory = tmp_path / "scratch"
    scratch_directory.mkdir()
    result = subprocess.run([sys.executable, "-c", PROGRAM, scratch_directory], capture_output=True, text=True)
    assert result.returncode == 3
    assert result.stdout == "thread finished\n"
    assert list(scratch_directory.iterdir()) == []


def test_uncaught_exception_exits_with_traceback():
    program = "import dtex.__main__ as entry_point; entry_point.main = lambda: 1 / 0; entry_point.run_program()"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
