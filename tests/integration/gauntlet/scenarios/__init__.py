"""The scenarios, by topic. Importing a topic registers them."""

from gauntlet.registry import SCENARIOS
from gauntlet.scenarios import arrow, callers, faults, lifetime, resources, signals, threads

__all__ = ["SCENARIOS", "arrow", "callers", "faults", "lifetime", "resources", "signals", "threads"]
