"""Finds Zarr stores. Each is a folder or a zip, and counts as one file of a dataset."""

import contextlib
import posixpath

from headrace._io.client import TemporaryError
from headrace._io.files import File
from headrace._io.listing import Listing
from headrace._io.stores import Entry, is_hidden

GROUP_FILES = ("zarr.json", ".zgroup")  # of versions 3 and 2


def is_zarr(file: File) -> bool:
    """Whether a file that was found as AnnData is a Zarr store, and not an h5ad file."""
    name = file.basename.lower()
    if file.is_folder or name.endswith((".zip", ".h5ad")):
        return not name.endswith(".h5ad") or file.is_folder
    return file.size >= 4 and file.read_bytes(0, 4).to_pybytes() == b"PK\3\4"


class ZarrListing(Listing):
    """It never lists the contents of a store, which may have millions of files."""

    def is_searched(self, entry: Entry) -> bool:
        if not entry.is_folder or entry.key.lower().endswith(".zarr"):
            return False
        return self.store.has_listings and self.children(entry.key).keys().isdisjoint(GROUP_FILES)

    def entry(self, key: str) -> Entry:
        """A web server has no folders, but it shows a store by the file of its root group."""
        if self.store.has_listings or key.lower().endswith((".h5ad", ".zip")) or "*" in key:
            return super().entry(key)
        folder, refusal = key.rstrip("/"), None
        for name in GROUP_FILES:
            try:
                with contextlib.suppress(FileNotFoundError):
                    self.store.entry(posixpath.join(folder, name))
                    return Entry(folder, True, 0, 0)
            except TemporaryError:
                raise
            except OSError as error:  # a server may also deny a file that it lacks
                refusal = error
        if refusal and folder.lower().endswith(".zarr"):
            raise refusal
        return super().entry(key)

    def below(self, folder: Entry, above: tuple[str, ...] = ()) -> list[Entry]:
        if (real := self.store.resolved(folder.key)) in above:
            return []
        found = [each for name, each in self.children(folder.key).items() if not is_hidden(name)]
        deeper = [self.below(each, (*above, real)) for each in found if self.is_searched(each)]
        return [*found, *(entry for entries in deeper for entry in entries)]
