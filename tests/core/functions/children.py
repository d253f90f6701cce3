"""Forked children, for work that must die or race."""

import ctypes
import multiprocessing
import os
import signal
import traceback
from pathlib import Path

FORK = multiprocessing.get_context("fork")


def start(work, *arguments):
    child = FORK.Process(target=work, args=arguments, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(90)
    code = child.exitcode
    child.kill()
    return code


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def crash(work, *arguments):
    """Run work that calls `die`."""
    assert exit_code(start(work, *arguments)) == -signal.SIGKILL


class Effects:
    """Lines in a file, so that every process's effects are counted."""

    def __init__(self, path: Path):
        self._path = path
        path.touch()

    def add(self, line):
        with self._path.open("a") as file:
            file.write(f"{line}\n")

    @property
    def all(self):
        return self._path.read_text().splitlines()


def fork_in_c(work, *arguments):
    """Fork as uWSGI does, with none of Python's hooks. Gives the child's id."""
    if child := ctypes.PyDLL(None).fork():
        return child
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
