"""Stands in for the official Python image, which may not be there to pull: this machine's Python, pip and a shell."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

PROGRAMS = ("sh", "chmod", "mkdir")
# What a manylinux wheel may expect of a system, and what the C library loads to resolve a name.
LIBRARIES = r"lib(c|dl|gcc_s|m|nss_dns|nss_files|pthread|resolv|rt|stdc\+\+|util|z)\.so\.\d+"
UNUSED = {"dist-packages", "ensurepip", "EXTERNALLY-MANAGED", "idlelib", "lib2to3", "site-packages", "test", "tkinter"}


def import_base_image(tag):
    python = Path(sys._base_executable).resolve()
    stdlib = Path(sysconfig.get_path("stdlib"))
    where = "import sysconfig; print(sysconfig.get_path('purelib')); print(sysconfig.get_path('scripts'))"
    packages, scripts = subprocess.check_output([python, "-c", where], text=True).splitlines()
    programs = {f"/bin/{name}": shutil.which(name) for name in PROGRAMS}
    libraries = _libraries([python, *programs.values(), *stdlib.glob("lib-dynload/*.so")])
    trees = {stdlib: stdlib, f"{packages}/pip": Path(importlib.util.find_spec("pip").origin).parent}
    search = ":".join(sorted({os.path.dirname(path) for path in libraries}))

    changes = ["--change", f"ENV PATH={scripts}:/bin", "--change", f"ENV LD_LIBRARY_PATH={search}"]
    command = ["docker", "import", *changes, "-", tag]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as docker:
        with tarfile.open(fileobj=docker.stdin, mode="w|", dereference=True) as image:
            for inside, here in {python: python, **programs, **trees, **{path: path for path in libraries}}.items():
                image.add(here, inside, filter=_wanted)
            image.addfile(_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
            image.addfile(_entry("bin/python", type=tarfile.SYMTYPE, linkname=str(python)))
        docker.stdin.close()
        assert docker.wait(300) == 0


def _libraries(binaries):
    known = subprocess.check_output([shutil.which("ldconfig") or "/sbin/ldconfig", "-p"], text=True)
    system = [path for path in re.findall(r"=> (\S+)", known) if re.fullmatch(LIBRARIES, os.path.basename(path))]
    needed = subprocess.run(["ldd", *binaries, *system], capture_output=True, text=True, check=False).stdout
    return {*system, *re.findall(r"(/\S+) \(0x", needed)}


def _wanted(entry):
    name = os.path.basename(entry.name)
    return None if name in UNUSED or name.startswith("config-3") or ".opt-" in name else entry


def _entry(name, **details):
    entry = tarfile.TarInfo(name)
    for key, value in details.items():
        setattr(entry, key, value)
    return entry
