"""Credentials stay out of errors and pickles. Those of a real server are tested with S3."""

import copy
import pickle
import traceback
from multiprocessing.reduction import ForkingPickler

import pyarrow as pa
import pytest

import headrace as hr
from headrace._io import stores
from support import each

SECRET = "hunter2"
LOOPBACK = "127.0.0.1:9"


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@each(
    "url",
    {
        "a password": f"unknown://me:{SECRET}@{LOOPBACK}/a",
        "a password with a slash": f"unknown://me:x/{SECRET}@{LOOPBACK}/a",
        "a password with an at sign": f"unknown://me:x@{SECRET}@{LOOPBACK}/a",
        "a token as the user": f"unknown://{SECRET}@{LOOPBACK}/a",
        "a signed URL": f"unknown://{LOOPBACK}/a?X-Amz-Date=1&X-Amz-Signature={SECRET}",
        "a chain of URLs": f"cache::unknown://me:{SECRET}@{LOOPBACK}/a",
    },
)
@pytest.mark.parametrize(
    "name", ["parquet", "arrow", "jsonl", "h5ad", "images", "pixeltable", "cache"]
)
def test_an_error_has_the_url_without_its_secret(name, url, tmp_path):
    read = (
        hr.from_arrow(pa.table({"x": [1]})).cache
        if name == "cache"
        else getattr(hr, f"read_{name}")
    )
    with pytest.raises(ValueError, match=f"{LOOPBACK}/a") as caught:
        read(url)
    error = caught.value
    assert SECRET not in "".join(traceback.format_exception(error))
    assert SECRET not in repr([error, error.__cause__, error.__context__])


S3 = {"endpoint_url": f"http://{LOOPBACK}", "region": "us-east-1", "key": "dummy"}


@each(
    "place",
    {
        "options": ("s3://bucket/a", S3 | {"secret": SECRET}),
        "a token": ("s3://bucket/a", S3 | {"client_kwargs": {"aws_session_token": SECRET}}),
        "a proxy": ("s3://bucket/a", S3 | {"proxy_options": {"password": SECRET}}),
        "an endpoint": ("s3://bucket/a", S3 | {"endpoint_url": f"http://me:{SECRET}@{LOOPBACK}"}),
        "a URL": (f"s3://dummy:{SECRET}@bucket/a", {"endpoint_url": S3["endpoint_url"]}),
        "a query": (f"gs://bucket/a?endpoint_override={LOOPBACK}&sig={SECRET}", {}),
    },
)
def test_only_multiprocessing_pickles_a_secret(place):
    store, _ = stores.locate(*place)
    pickled = pickle.dumps(store)
    assert SECRET not in f"{pickled} {store!r}"
    assert LOOPBACK in str(pickled)
    assert SECRET in str(bytes(ForkingPickler.dumps(store)))
    for same in (pickle.loads(pickled), copy.deepcopy(store)):
        assert same.all_options == store.all_options


def test_a_place_without_secrets_does_not_take_anothers():
    stores.locate("s3://bucket/a", S3 | {"secret": SECRET})
    store, _ = stores.locate("s3://bucket/a", {"endpoint_url": S3["endpoint_url"], "anon": True})
    assert SECRET not in str(pickle.loads(pickle.dumps(store)).all_options)
