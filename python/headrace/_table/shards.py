"""Numbered shards, as in train-00000-of-00003.parquet, whose names show when one is missing."""

import collections
import dataclasses
import fnmatch
import re
from collections.abc import Iterator

from headrace._table.files import File
from headrace._table.listing import Listing

NAME = re.compile(r"(?P<stem>.*?)(?P<number>\d+)(?P<of>[-_]of[-_](?P<count>\d+))(?P<rest>.*)")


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


def with_gaps(listing: Listing, files: list[File], glob: str) -> list[File]:
    """With a file that has a fault for each series that is incomplete, or is there twice.

    glob: that the names of the files had to match.
    """
    series: dict[tuple[str, str, str | None], dict[str, File]] = collections.defaultdict(dict)
    for file in files:
        if (found := NAME.fullmatch(file.basename)) and not file.fault:
            series[file.folder, found["stem"], file.split].setdefault(found["count"], file)
    faults = []
    for by_count in series.values():
        first, *others = by_count.values()
        if others:
            fault = (
                f"and {first.basename} are shards of two versions of the data. "
                "Remove the older, or give a glob of the one to read"
            )
            faults.append(dataclasses.replace(others[0], fault=fault))
        faults += _gaps(listing, first, glob)
    return [*files, *faults]
