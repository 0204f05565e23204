import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dtex
from dtex.jit import cache as kernel_cache
from dtex.jit import decorators

MODULES = {
    "__init__.py": "lazy from dtex.cli import main\n",
    "cli.py": "from dtex.nested.caller import compute\nmain = compute\n",
    "constants.py": "OFFSET = 1\n",
    "jit/__init__.py": "",
    "nested/__init__.py": "",
    "nested/callee.py": """
from dtex import constants
from dtex.jit.decorators import compile_inline_kernel

@compile_inline_kernel
def transform(value):
    return 10 * value + constants.OFFSET
""",
    "nested/caller.py": """
from dtex.jit.decorators import compile_kernel
from .callee import transform

@compile_kernel
def compute(value):
    return transform(value)
""",
}


@pytest.fixture
def package(tmp_path):
    """A minimal package with dtex's decorators, whose kernel depends on two other modules."""
    directory = tmp_path / "dtex"
    (directory / "nested").mkdir(parents=True)
    (directory / "jit").mkdir()
    for name, source in MODULES.items():
        (directory / name).write_text(source)
    for module in decorators, kernel_cache:
        shutil.copy(module.__file__, directory / "jit")
    return directory


def run_python(package, script, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"PYTHONPATH": str(package.parent), **variables}
    result = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def run_kernel(package, setup="", **variables):
    """Return the kernel's result in a new process, and whether it was loaded or compiled."""
    script = f"""
from dtex.nested.caller import compute
{setup}
print(compute(2), "loaded" if compute.stats.cache_hits else "compiled")
"""
    return run_python(package, script, **variables)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def disable_cache_directories(tmp_path):
    """Return variables that leave numba one cache directory, which not even root can create."""
    (tmp_path / "file").touch()
    return {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }


def test_kernel_recompiles_only_after_dependency_change(package):
    assert run_kernel(package) == ["21", "compiled"]
    replace_text(package / "cli.py", "main = compute", "main = print")
    assert run_kernel(package) == ["21", "loaded"]
    replace_text(package / "nested" / "callee.py", "10 *", "20 *")
    assert run_kernel(package) == ["41", "compiled"]
    replace_text(package / "constants.py", "1", "2")
    assert run_kernel(package) == ["42", "compiled"]
    replace_text(package / "jit" / "decorators.py", '"nogil": True', '"nogil": False')
    assert run_kernel(package) == ["42", "compiled"]


def test_upgrade_during_job_leaves_no_stale_kernel(package):
    upgrade = "import pathlib; pathlib.Path('dtex/constants.py').write_text('OFFSET = 5')"
    assert run_kernel(package, upgrade) == ["21", "compiled"]
    assert run_kernel(package) == ["25", "compiled"]


def test_kernel_runs_without_writable_cache(package, tmp_path):
    assert run_kernel(package, **disable_cache_directories(tmp_path)) == ["21", "compiled"]


def test_kernel_runs_after_cache_directory_replacement(package):
    setup = "import os; os.rmdir(compute.stats.cache_path); open(compute.stats.cache_path, 'w').close()"
    assert run_kernel(package, setup) == ["21", "compiled"]


def test_failed_write_after_upgrade_leaves_no_stale_kernel(package):
    pytest.importorskip("resource")
    assert run_kernel(package) == ["21", "compiled"]
    replace_text(package / "constants.py", "1", "2")
    # As on a nearly full disk, the index fits and the data file does not.
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    assert run_kernel(package, setup) == ["22", "compiled"]
    assert [len(list(package.rglob(pattern))) for pattern in ("*.nbi", "*.nbc")] == [2, 1]
    assert run_kernel(package) == ["22", "compiled"]


def test_truncated_cache_entry_is_recompiled(package):
    assert run_kernel(package) == ["21", "compiled"]
    (data_file,) = package.rglob("*.nbc")
    data_file.write_bytes(data_file.read_bytes()[:100])
    assert run_kernel(package) == ["21", "compiled"]


def test_library_imports_without_writable_cache(package, tmp_path):
    (tmp_path / "library.py").write_text("""
import numba

@numba.njit(cache=True)
def increment(value):
    return value + 1

@numba.vectorize(cache=True)
def double(value):
    return 2 * value
""")
    script = """
from dtex.jit.cache import tolerate_cache_errors
with tolerate_cache_errors():
    import library
print(library.double(library.increment(2)))
"""
    assert run_python(package, script, **disable_cache_directories(tmp_path)) == ["6"]


def test_import_scan_covers_ast_imports():
    root = Path(dtex.__file__).parent
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    for module_name, path in paths.items():
        expected = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                expected |= {name if name in paths else node.module for name in names}
        assert kernel_cache._scan_module(module_name)[1] >= expected & paths.keys(), module_name
