"""The list of scenarios, which each topic adds to."""

import dataclasses
from collections.abc import Callable

from gauntlet.observers import await_verdict


@dataclasses.dataclass
class Scenario:
    name: str
    ideal: str
    body: Callable
    observer: Callable = await_verdict
    needs: tuple = ()
    limit: int = 15
    shm_size: str = ""


SCENARIOS = {}


def scenario(name, *arguments, **options):
    """Register body(make_loader, *arguments); its docstring states the ideal."""

    def register(body):
        def bound(make_loader):
            return body(make_loader, *arguments)

        SCENARIOS[name] = Scenario(name, body.__doc__, bound, **options)
        return body

    return register
