import collections.abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Self, TypeAlias, final

# The extension is the lowest layer, so it names no class of the layers that call it.
_Config: TypeAlias = object  # a WorkerConfig, from _worker/config.py
_Launcher: TypeAlias = object  # from _worker/launcher.py
_Plan: TypeAlias = tuple[Any, ...]  # a Plan, from _order/plans.py
_Selection: TypeAlias = tuple[Any, ...]  # this and the next are in _formats/cells/matrices.py
_Stored: TypeAlias = tuple[Any, ...]
# The sources; then optionally the members of hr_mixture_options: weights, phase_starts and rows.
# A source is a name, and a Gatherer or a number of rows; then optionally block_starts and a window.
_Mixture: TypeAlias = tuple[Any, ...]

version: str
MAX_WORKERS: int
MAX_IN_FLIGHT: int
MAX_WORLD_SIZE: int
MAX_ROWS: int
MAX_NESTING: int
MAX_PIXELS: int
MAX_IMAGE_SIDE: int
MAX_BLUR_SIDE: int
MAX_AUGMENTATIONS: int
MAX_VIEWS: int
FEATURES: dict[str, str | None]  # each codec's library, if it has one; and the kernels in use
TYPES: dict[str, int]  # enum hr_type, by name

@final
class Collator:
    """Default collation. Other types go to fallback(collator, samples)."""

    def __new__(
        cls,
        fallback: Callable[[Collator, Any], Any],
        as_tensors: bool,
        native: bool,  # if not, everything goes to the fallback
        in_slab: bool,  # if not, arrays get memory of their own, which the fallback may keep
        whole: Callable[[Collator, Any], Any] | None,  # replaces the default collation
    ) -> Self: ...
    def collate(self, samples: Sequence[Any]) -> Any: ...
    def stack(self, leaves: Sequence[Any]) -> Any:
        """One array, or NotImplemented."""
    def pad(
        self,
        items: tuple[Any, ...],
        value_as: Callable[[int, int], bytes],  # the padding, in a type
        dtype: tuple[int, int],  # (0, 0) for the items' own
        axis: int,
        on_left: bool,
        multiple_of: int,
        max_length: int,
        wants_mask: bool,
        wants_lengths: bool,
        codes: Mapping[Any, int] | None,  # for the elements of lists
        /,
    ) -> list[Any]:
        """The wanted arrays; NotImplemented unless the items are all of one plain kind."""
    def encode(self, tokens: tuple[Any, ...], codes: Mapping[Any, int], /) -> Any: ...
    def add_image(self, processor: ImageProcessor, /) -> bool:
        """Write its result into the batch that is being fetched, if it is like those before."""
    def images(self) -> Any:
        """While `whole` runs: the added images as one array, or None if there are none."""

@final
class ImageProcessor:
    """An hr_image_processor, for one thread at a time. None means that it refuses the image."""

    def __new__(
        cls, is_grey: bool, is_float: bool, mean: Sequence[float], std: Sequence[float], flags: int
    ) -> Self: ...
    def read_header(self, data: bytes, /) -> tuple[int, int, int] | None:
        """The height, the width and the hr_colours."""
    def apply(self, source: Any, ops: bytes, /) -> tuple[int, int, int] | None:
        """The result's shape. `source` is a file's bytes, or uint8 pixels with channels last."""
    def write(self, to: Any, /) -> None: ...

@final
class Schedule:
    """An hr_loader: an order, and a position in it. The arguments are hr_loader_options."""

    def __new__(
        cls,
        rows: int,
        batch_size: int,
        seed: int,
        shuffle: bool,
        drop: bool,
        rollover: bool,
        rank: int,
        world_size: int,
        per_epoch: int,
        block_rows: int,
        window_rows: int,
        cumulative: memoryview | None,  # the running sum of the weights; it is kept
        lengths: memoryview | None,  # from add_lengths; it is kept
        length_unit: tuple[float, bool],
        max_tokens: float,
        bucket_rows: int,
        bucket_noise: float,
        block_starts: memoryview | None,
        mixture: _Mixture | None = None,
    ) -> Self: ...
    @classmethod
    def add_lengths(
        cls, added: memoryview, whole: memoryview, done: int, unit: tuple[float, bool], /
    ) -> tuple[float, bool]:
        """hr_host_add_lengths, from float64 to int32. Returns the new unit."""

    @classmethod
    def check_mixture(cls, mixture: _Mixture, /) -> None: ...
    def source_rows(self, n_sources: int, /) -> list[int]: ...
    def decide_start(self) -> tuple[int, int]:
        """Decide where the next plan begins, and give its epoch and seed."""
    def batches(self) -> Batches: ...
    def set_epoch(self, epoch: int, /) -> None: ...
    def length(self) -> int: ...
    def save(self) -> str: ...
    def save_next(self) -> str:
        """The state at which the next plan would begin. Nothing is decided."""
    def load(self, state: str, any_seed: bool, /) -> None: ...

@final
class Batches:
    """The seed and the rows of each batch of an epoch."""

    def __iter__(self) -> Self: ...
    def __next__(self) -> tuple[tuple[int, int, bytes], list[int]]: ...
    def warning(self) -> str: ...

@final
class Gatherer:
    """A table with its fields, from which workers make batches without the GIL."""

    def __new__(
        cls,
        data: object,  # the capsule of an Arrow stream; with `chunks`, of a schema; or a _Mixture
        # For a lazy table: chunk_starts, load_rows, and a ChunkReader.
        # Without the reader, no plan loads chunks, and each batch brings its own rows.
        chunks: tuple[bytes, int, Callable[[bytes, int], Any] | None] | None,
        positions: memoryview | None,
        fields: tuple[dict[str, Any], ...],  # members of hr_field_options, by name
        finishers: dict[str | None, Callable[[Any], Any]],  # by path; under None, for the batch
        as_tensors: bool,
        from_arrow: Callable[[object, object], Any] | None,  # makes a batch of its two capsules
    ) -> Self: ...
    def load(self, numbers: bytes, /) -> tuple[object, ...]:
        """Read chunks for `gather`, with one call of the reader. The numbers are int64."""
    def gather(
        self, rows: bytes, chunks: tuple[object, ...], seed: int, draws: bytes, of: bytes = b"", /
    ) -> Any:
        """One batch, here and now. The chunks are those that it needs, in order.

        For a mixture, `of` has the index of each chunk's source.
        """

@final
class RowFile:
    """Chunks of a table, stored row by row; see src/table/row_file.h. Numbers are int64."""

    def __new__(cls, file: Any, written: object, read: object, starts: bytes, /) -> Self:
        """The schemas are capsules. Raises TypeError for a type that cannot be stored."""
    def write(
        self, number: int, capsules: tuple[object, object], allocate: Callable[[int], int], /
    ) -> tuple[int, int, int]:
        """Returns the extent. `allocate` takes a size, and returns an offset in the file."""
    def add(self, number: int, extent: tuple[int, int, int], /) -> None: ...
    def read(self, rows: bytes, /) -> object | None:
        """The capsule of an Arrow array; or None unless the chunks of all rows have been added."""

def chunk_of_batch(gatherer: Gatherer, array: object, /) -> object:
    """A chunk for `gather`, from the capsule of just the batch's rows in the gatherer's type."""

def is_in_memory(file: Any, /) -> bool:
    """Whether the open file is on a file system that keeps its data in memory."""

def is_stopping() -> bool:
    """Whether this thread is making a batch for a pool that is stopping."""

@final
class Digests:
    """Of a stream's items, which the fetch loop adds: 64 bits for the item, and for each field."""

    def __new__(cls, outline: Callable[[Any, bool], Any], sums: bytes, /) -> Self: ...
    def sums(self) -> bytes:
        """Of all items in their order."""
    def latest(self) -> bytes:
        """Of the latest item."""
    def summaries(self) -> bytes:
        """Of the items so far, as records of SUMMARY in _order/item_digests.py."""
    def await_item(self, latest: bytes, /) -> None: ...
    def is_awaiting(self) -> bool: ...

@final
class Packer:
    def number(self, value: object) -> int | None:
        """The number under which an array travels beside the pickle."""

@final
class SharedResources:
    """What a loader keeps between epochs: its slabs, its figures, and remedies for a fork."""

    def free_memory(self) -> None: ...
    def pause(self) -> None:
        """Stop the training loop's clock, from its last batch until it asks for another."""
    def add_copy(self, unpacking: int, copying: int, /) -> None:
        """Count the nanoseconds for which the loop has just waited for the copying thread."""
    def stats(self) -> dict[str, Any]:
        """The fields of a Stats but `skipped`, with tuples for workers and samples."""

@final
class Pool:
    """Running workers."""

    def __new__(
        cls,
        resources: SharedResources,
        config: _Config,
        process_launcher: _Launcher | None,
        method: str,  # "inline", "thread", or a start method
        workers: int,
        prefetch: int,
        retries: int,
        may_skip: bool,
        persistent: bool,
        stall_ms: int,
        signals: tuple[int, int],  # that ask a worker process for its stack, and to unwind
    ) -> Self: ...
    def exit_codes(self) -> dict[int, int | None]:
        """The pid and exit code of the latest process in each worker slot."""
    def is_usable(self) -> bool: ...
    def stop(self, hurry: bool, /) -> None: ...

@final
class Iterator:
    """One epoch. A pool that is not persistent stops with it."""

    def __new__(
        cls,
        pool: Pool,
        plan: _Plan,
        listener: Callable[[Literal["skipped", "warning", "advice"], str, Any], None],
        timeout: float,
        ordered: bool,
        in_turn: bool,  # batch k is for worker k mod W
        dataset_epoch: int,  # for the set_epoch of a map-style dataset in the workers, or -1
        positions: list[Any],  # updated for a stream: each worker's position, then the turn
        on_end: Callable[[], object] | None,  # is called once the epoch's memory has been freed
    ) -> Self: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def peek(self, waits: bool = False, /) -> Any:
        """The object that next() will return, if it is ready; otherwise None.

        With `waits`, it first waits as next() does, and raises what ends that wait.
        """
    def is_complete(self) -> bool:
        """Whether every batch has been delivered or has failed. An iterator may end sooner."""
    def close(self) -> None: ...

def skip_batches(keys: collections.abc.Iterator[Any], batched: bool, n: int, /) -> tuple[int, int]:
    """Skip up to n of a sampler's batches. Returns their count, and a digest of their rows."""

# These give the capsules of an Arrow array. The arguments are those of headrace/sparse.h.
def sparse_from_coo(
    selection: _Selection, dtype: int, pieces: Iterable[Any], /
) -> tuple[object, ...]: ...
def sparse_from_csr(
    selection: _Selection, columns: int, offsets: Any, indices: _Stored, values: _Stored, /
) -> tuple[object, ...]: ...
def sparse_from_dense(selection: _Selection, matrix: _Stored, /) -> tuple[object, ...]: ...
def find_categories(
    chunks: collections.abc.Iterable[Any], schema: object, members: list[int], keep_order: bool, /
) -> tuple[object, object] | None:
    """Returns Arrow's capsules, or None if values of that type cannot be categories."""

def permutation(count: int, seed: int, first: int, end: int, /) -> bytes: ...
def collate_images(
    collator: Collator,
    items: tuple[Any, ...],  # bytes, paths, or tuples of height, width, hr_colours and pixels
    field: dict[str, Any],
    leader: dict[str, Any] | None,
    seed: int,
    /,
) -> tuple[list[Any], list[tuple[int, int]]]:
    """A batch for each view, and each image's height and width."""

def read_image_folder(folder: bytes, wants_metadata: bool, /) -> tuple[object, list[bytes]]:
    """The capsule of an Arrow stream, and the paths of the metadata files."""

@final
class JsonMetadataScan:
    """See formats/json_metadata_scan.h. One thread at a time."""

    def choose(self, key: str, /) -> None: ...
    def begin(self) -> None: ...
    def read(self, text: memoryview, is_last: bool, /) -> tuple[int, int, int, str | None]:
        """The rows, the bytes used, and a fault's offset and cause."""
    def present(self) -> list[int]: ...
    def totals(self) -> list[tuple[int, int]]:
        """Each column's values and bytes."""
    def __arrow_c_schema__(self) -> object:
        """The capsule borrows from the scan, so import it at once."""

def index_parquet_footer(footer: bytes, /) -> tuple[bytes, bytes]:
    """The two arrays of an hr_parquet_index."""

def move_parquet_groups(groups: bytes, chosen: bytes, /) -> tuple[bytes, bytes]:
    """The two arrays of an hr_parquet_moved."""

def read_at(descriptor: int, parts: tuple[tuple[int, Any], ...], /) -> None:
    """Fills each buffer from its offset in the file, or raises OSError."""

def write_at(descriptor: int, parts: tuple[tuple[int, Any], ...], /) -> None: ...
def read_spans(files: tuple[tuple[bytes, int, int, bytes], ...], /) -> list[bytes]:
    """The data of each hr_file_spans, from its path, size, time and bounds."""

@final
class TarScan:
    """See formats/tar_scan.h. One thread at a time."""

    def __new__(cls, position: int, /) -> TarScan: ...
    def wanted(self) -> tuple[int, int]:
        """The position and the least number of the bytes that it needs next."""
    def feed(self, data: bytes | memoryview, /) -> None: ...
    def read(self, fd: int, /) -> bool:
        """Feeds it part of a file. Returns whether there is more."""
    def finish(self, size: int, /) -> None: ...
    def found(self) -> tuple[bytes, bytes, bytes, bytes]:
        """The members, samples, keys and fields of hr_tar_samples."""

@final
class MappedFile:
    """A read-only buffer. See os/mapped_file.h."""

    def __new__(cls, path: bytes, may_be_touched: bool = False, /) -> MappedFile: ...
    @staticmethod
    def any_contains(address: int, /) -> bool: ...
    @staticmethod
    def note_read(address: int, /) -> None: ...

def read_json_chunk(text: bytes, schema: object, /) -> tuple[object, object]:
    """Takes the capsule of an Arrow schema, and gives those of the array."""

def fingerprint(
    value: object,
    budget: int,  # in words of memory
    most_entries: int,  # of a dict, the oldest first; -1 for all
    mappings: bytearray,  # empty at first; it saves later calls from listing them again
    /,
) -> tuple[int, int, list[tuple[int, Any]]]:
    """A hash of its plain data, the cost of that, and some of the other objects that it holds.

    Each of those comes with its position in the value, which is -1 for the value itself.
    """

# Token files and packed tables are capsules; see headrace/tokens.h. A table comes with its number
# of rows, and the type of its tokens.
def open_tokens(
    paths: tuple[bytes, ...], kind: int, has_eos: bool, eos: int, /
) -> tuple[object, int]:
    """The files, and their number of tokens."""

def find_documents(tokens: object, /) -> tuple[object, int, str]: ...
def pack_table(
    documents: object,  # token files, or an Arrow stream
    positions: memoryview | None,
    column: bytes,
    others: tuple[bytes, ...],
    flags: int,
    length: int,
    pad: int,
    seed: int,
    /,
) -> tuple[object, int, str]: ...
def computed_stream(
    parts: tuple[tuple[object, int, int], ...], names: tuple[bytes, ...], /
) -> object:
    """For a Gatherer or pack_table. A part is such a table, a first row and a number of rows."""

def sequence_bounds(position_ids: memoryview, /) -> tuple[bytearray, int]:
    """FlashAttention's int32 cu_seq_lens, and the longest length."""

# Signals are two masks, of those that are caught and those that are ignored; see os/signals.h.
def survived_signals() -> tuple[int, int]: ...
def survive_signals(signals: tuple[int, int], /) -> None: ...
def fork(lifeline: int, signals: tuple[int, int], /) -> int:
    """As os.fork, but the child has become a worker."""

def finalize(function: Callable[[], None], reference: object, /) -> None:
    """A weak reference's callback. What a signal handler raises in it is raised afterwards."""

def become_worker(lifeline: int, signals: tuple[int, int], /) -> None: ...
def serve(config: _Config, channel: int, /) -> bool:
    """Work until the pool stops; False if that was not the reason for ending."""

def report_wait(report: int, /) -> None:
    """In a worker process: report to the supervisor what it is waiting for."""

def count_remote_lock(change: int, /) -> None:
    """In a worker process: it has taken (1) or released (-1) a lock in another process."""

def exit(code: int, /) -> NoReturn: ...
def memory_file() -> int: ...
def usable_cpus() -> int:
    """How many CPUs this process can use, given its affinity mask and its cgroups' quotas."""

def local_ranks() -> int:
    """How many ranks of the training job run on this machine."""

def cpu_share() -> int:
    """This rank's share of the CPUs that the ranks on this machine can use."""

def memory_budget(usual: int, /) -> int:
    """These bytes, or fewer if this rank has little memory. No order may depend on it."""
