"""Numbered shards, such as train-00000-of-00003.parquet, whose names show when one is missing."""

import dataclasses
import fnmatch
import itertools
import re
from collections.abc import Iterator

from headrace._io.files import File
from headrace._io.listing import Listing

NAME = re.compile(r"(?P<stem>.*?)(?P<number>\d+)(?P<of>[-_]of[-_](?P<count>\d+))(?P<rest>.*)")
_VERSION = re.compile(r"^-[0-9a-f]{16}(?=\.)|\..*")  # the Hub's hash of the contents, and suffixes


def _gaps(listing: Listing, file: File, parts: re.Match[str], glob: str) -> Iterator[File]:
    """Yields the first missing shard of the file's series, among those that the glob matches."""
    others = filter(None, map(NAME.fullmatch, listing.children(file.folder)))
    series = parts["stem"], parts["of"]
    present = {int(each["number"]) for each in others if (each["stem"], each["of"]) == series}
    count = int(parts["count"])
    first = int(count in present and 0 not in present)
    for number in range(first, first + min(count, len(present) + 1000)):
        name = f"{parts['stem']}{number:0{len(parts['number'])}}{parts['of']}{parts['rest']}"
        if number not in present and fnmatch.fnmatchcase(name, glob):
            advice = "To read only the shards that exist, pass a list of them"
            yield file.missing(name, f"is missing: there are {len(present)} of {count}. {advice}")
            return


def _other_versions(series: list[tuple[File, re.Match[str]]]) -> Iterator[File]:
    """Yields the shards that have another total than the first, or that repeat a shard number."""
    numbers: dict[str, File] = {}
    first, first_name = series[0]
    for file, name in series:
        earlier = numbers.setdefault(name["number"] + _VERSION.sub("", name["rest"]), file)
        if earlier is not file or name["count"] != first_name["count"]:
            other = first if earlier is file else earlier
            advice = "Remove the older version, or pass a glob of one version"
            problem = f"and {other.basename} are shards of two versions of the data. {advice}"
            yield dataclasses.replace(file, problem=problem)


def with_gaps(listing: Listing, files: list[File], glob: str) -> list[File]:
    """Adds a file with a `problem` for each series that is incomplete or has two versions.

    `glob` is the pattern that the file names had to match.
    """
    series: dict[tuple[str, str, str | None], list[tuple[File, re.Match[str]]]] = {}
    for file in files:
        if (found := NAME.fullmatch(file.basename)) and not file.problem:
            series.setdefault((file.folder, found["stem"], file.split), []).append((file, found))
    problems: list[File] = []
    for members in series.values():
        problems += itertools.islice(_other_versions(members), 1)
        problems += _gaps(listing, *members[0], glob)
    return [*files, *problems]
