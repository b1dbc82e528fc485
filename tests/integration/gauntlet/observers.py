"""Watching a scenario's process from outside."""

import json
import time

from gauntlet.checks import Fail, Skip, descendants, require, wait_until

PROMPT_S = 1.0  # how soon processes must be gone after a signal
PATIENCE_S = 6.5  # how long to keep watching, in order to report the real time


class Subject:
    """The process that runs a scenario's body, as an observer sees it."""

    def __init__(self, process, directory, limit):
        self.process = process
        self.directory = directory
        self.limit = limit
        self.deadline = time.monotonic() + limit

    def time_left(self):
        return max(0.0, self.deadline - time.monotonic())

    def has_exited(self):
        return self.process.poll() is not None

    def output(self):
        return (self.directory / "output").read_text(errors="replace")

    def verdict(self):
        """The body's own verdict: what it saw, or Fail or Skip."""
        path = self.directory / "verdict"
        if not path.exists():
            tail = self.output().strip().splitlines()[-1:]
            raise Fail(f"process died with status {self.process.returncode} {tail}")
        status, seen = json.loads(path.read_text())
        if status != "PASS":
            raise (Skip if status == "SKIP" else Fail)(seen)
        return seen

    def wait_for_workers(self):
        def announced():
            return len(list(self.directory.glob("worker-*")))

        wait_until(lambda: announced() or self.has_exited(), self.time_left())
        if self.has_exited():
            raise Fail(f"ended before it could be signalled: {self.verdict()}")
        require(announced(), "no worker ever started")
        wait_until(lambda: announced() >= 2, min(3, self.time_left()))
        time.sleep(0.5)

    def require_prompt_exit(self):
        start = time.monotonic()
        wait_until(lambda: not descendants(), min(PATIENCE_S, self.time_left()))
        took, left = time.monotonic() - start, descendants()
        require(not left, f"{len(left)} processes still alive after {took:.1f} s")
        seen = f"all processes gone after {took:.2f} s"
        require(took <= PROMPT_S, seen)
        return seen


def await_verdict(subject):
    """Default observer: the body must pass, exit, and leave no process behind."""
    if not wait_until(subject.has_exited, subject.time_left()):
        if (subject.directory / "verdict").exists():
            raise Fail(f"HANG at exit, after: {subject.verdict()}")
        errors = [line for line in subject.output().splitlines() if "Error: " in line]
        hint = f"; stderr had: {errors[-1][:120]}" if errors else ""
        raise Fail(f"HANG: killed at the {subject.limit} s limit{hint}")
    seen = subject.verdict()
    status = subject.process.returncode
    require(status == 0, f"{seen}; then exit status {status}")
    require(wait_until(lambda: not descendants(), PROMPT_S), f"{seen}; processes leaked")
    return seen
