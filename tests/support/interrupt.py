"""Runs an operation once for each of its steps on the disk, and spoils it at that step.

python interrupt.py kill|fill compact|erase|restore-block|restore SOURCE RUNS

Each run is a forked process with its own copy of SOURCE, in RUNS/1, RUNS/2 and so on. `kill` sends it
SIGKILL; `fill` makes every write fail from then on, as on a full disk.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
import traceback
from pathlib import Path

from memroute.api import compaction, erasure
from memroute.coldstore import ColdStore
from memroute.errors import StorageError
from memroute.settings import load_settings
from memroute.store import dialect
from memroute.text.analysis import warm_up
from memroute.transfer import backup
from tests.support.archive import ANN, LATER, PLANS, opened

STEPS = ((dialect, "commit"), (ColdStore, "put"), (os, "fsync"), (shutil, "rmtree"))
UNSPOILT, SPOILT = 0, 3


def operate(operation, folder):
    if operation == "restore":
        backup.restore(folder / "backup.tar", folder / "new", load_settings(folder), [folder])
        return
    with opened(folder) as services:
        if operation == "compact":
            compaction.compact(services, LATER)
        elif operation == "erase":
            erasure.erase(services, person=ANN)
        else:
            compaction.restore_block(services, f"{PLANS}#1")


def run(fault, operation, folder, last_step):
    taken = 0

    def counting(step):
        def counted(*arguments, **more):
            nonlocal taken
            taken += 1
            if taken == last_step and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if taken == last_step:
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
            return step(*arguments, **more)

        return counted

    for owner, name in STEPS:
        setattr(owner, name, counting(getattr(owner, name)))
    try:
        operate(operation, folder)
    except StorageError:
        if taken < last_step:
            raise
    return UNSPOILT if taken < last_step else SPOILT


def main(fault, operation, source, runs):
    if operation == "compact":
        warm_up()
    for last_step in itertools.count(1):
        folder = shutil.copytree(source, Path(runs) / str(last_step))
        if not (child := os.fork()):
            try:
                os._exit(run(fault, operation, folder, last_step))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code not in (SPOILT, -signal.SIGKILL):
            break
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
