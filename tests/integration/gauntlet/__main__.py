"""Fault scenarios for anything that claims to replace torch.utils.data.DataLoader."""

import argparse
import fnmatch
import functools
import signal
import sys
from collections import Counter

from gauntlet.runner import become_subreaper, import_loader, judge, run_body, run_scenario
from gauntlet.scenarios import SCENARIOS


def select(parser, patterns):
    for pattern in patterns:
        if not fnmatch.filter(SCENARIOS, pattern):
            parser.error(f"no scenario matches {pattern!r}")
    return [
        case
        for case in SCENARIOS.values()
        if any(fnmatch.fnmatch(case.name, pattern) for pattern in patterns)
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m gauntlet", description=__doc__)
    parser.add_argument("--loader", default="torch.utils.data:DataLoader", metavar="MODULE:CLASS")
    parser.add_argument("--only", default="*", metavar="NAME,...", help="names or glob patterns")
    parser.add_argument("--list", action="store_true", help="list scenarios and their ideals")
    parser.add_argument("--verbose", action="store_true", help="show each scenario's own output")
    parser.add_argument("--body", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.body:
        return run_body(SCENARIOS[options.body], options.loader)

    cases = select(parser, options.only.split(","))
    if options.list:
        for case in cases:
            print(f"{case.name:28} {case.ideal}")
        return 0
    try:
        import_loader(options.loader)
    except (ImportError, AttributeError) as error:
        parser.error(f"cannot load {options.loader}: {error}")
    if not become_subreaper():
        parser.error("cannot become a child subreaper")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    tally = Counter()
    for case in cases:
        status, seen = judge(functools.partial(run_scenario, case, options.loader, options.verbose))
        tally[status] += 1
        print(f"{case.name:28} {status} {seen}", flush=True)
    print(f"{tally['PASS']} passed, {tally['FAIL']} failed, {tally['SKIP']} skipped")
    return 1 if tally["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())
