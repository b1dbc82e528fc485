"""Numbered shards, as in train-00000-of-00003.parquet, whose names show when one is missing."""

import collections
import dataclasses
import fnmatch
import itertools
import re
from collections.abc import Iterator

from headrace._io.files import File
from headrace._io.listing import Listing

NAME = re.compile(r"(?P<stem>.*?)(?P<number>\d+)(?P<of>[-_]of[-_](?P<count>\d+))(?P<rest>.*)")
_VERSION = re.compile(r"^-[0-9a-f]{16}(?=\.)|\..*")  # the Hub's hash of the contents, and suffixes


def _gaps(listing: Listing, file: File, glob: str) -> Iterator[File]:
    """Of the series that this file is in. The folder may have shards that the glob leaves out."""
    like = NAME.fullmatch(file.basename)
    assert like is not None
    others = filter(None, map(NAME.fullmatch, listing.children(file.folder)))
    series = like["stem"], like["of"]
    present = {int(each["number"]) for each in others if (each["stem"], each["of"]) == series}
    count = int(like["count"])
    first = int(count in present and 0 not in present)
    for number in range(first, first + min(count, len(present) + 1000)):
        name = f"{like['stem']}{number:0{len(like['number'])}}{like['of']}{like['rest']}"
        if number not in present and fnmatch.fnmatchcase(name, glob):
            advice = "To read only the shards that are there, give a list of them"
            yield file.missing(name, f"is missing: there are {len(present)} of {count}. {advice}")
            return


def _other_versions(series: list[File]) -> Iterator[File]:
    """Those with another total than the first, or with the number of an earlier one."""
    numbers: dict[str, File] = {}
    totals: dict[str, File] = {}
    for file in series:
        name = NAME.fullmatch(file.basename)
        assert name is not None
        twin = numbers.setdefault(name["number"] + _VERSION.sub("", name["rest"]), file)
        totals.setdefault(name["count"], file)
        if twin is not file or len(totals) > 1:
            other = series[0] if twin is file else twin
            advice = "Remove the older, or give a glob of the one to read"
            fault = f"and {other.basename} are shards of two versions of the data. {advice}"
            yield dataclasses.replace(file, fault=fault)


def with_gaps(listing: Listing, files: list[File], glob: str) -> list[File]:
    """With a file that has a fault for each series that is incomplete, or is there twice.

    glob: that the names of the files had to match.
    """
    series: dict[tuple[str, str, str | None], list[File]] = collections.defaultdict(list)
    for file in files:
        if (found := NAME.fullmatch(file.basename)) and not file.fault:
            series[file.folder, found["stem"], file.split].append(file)
    faults: list[File] = []
    for members in series.values():
        faults += itertools.islice(_other_versions(members), 1)
        faults += _gaps(listing, members[0], glob)
    return [*files, *faults]
