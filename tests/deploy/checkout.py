"""A copy of the checkout, for builds that must leave the real one alone."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_checkout(folder):
    unwanted = shutil.ignore_patterns("__pycache__", ".env", "*.whl")
    for name in ("client", "common", "deploy", "executor", "scheduler"):
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    for name in (".dockerignore", "Makefile", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


def call(*command, timeout=120, **options):
    """What a command that must succeed prints."""
    command = list(map(str, command))
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{' '.join(command)}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout
