import multiprocessing
import signal

import pytest

pytest.register_assert_rewrite("command_support", "support")

# A background job or nohup starts with these ignored, and workers would then ignore them too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Where the work is done. Each has its own way from the dataset to the training loop.
PLACES = {
    "inline": {"num_workers": 0},
    "processes": {"num_workers": 2},
    "threads": {"num_workers": 2, "threads": True},
}


@pytest.fixture(scope="session", autouse=True)
def _cache_folder(tmp_path_factory):
    """Keeps the indices of tar shards out of the user's own cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=PLACES)
def anywhere(request):
    """A loader's options for no workers, for worker processes, and for worker threads."""
    return dict(PLACES[request.param])


@pytest.fixture(params=[0, 2], ids=["inline", "processes"])
def num_workers(request):
    return request.param


@pytest.fixture
def chunks_count_as_large(monkeypatch):
    """So that small tables have several windows."""
    monkeypatch.setattr("headrace._table.ordering.WINDOW_BYTES", 0)


@pytest.fixture
def forking():
    """Workers inherit what a test has patched, as they do by default only before Python 3.14."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)
