import contextlib

import PIL.Image
import pytest

pytest.register_assert_rewrite("commands")


@pytest.fixture(scope="session", autouse=True)
def outside_the_checkout(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("outside")):
        yield


@pytest.fixture
def red_images(tmp_path):
    (tmp_path / "images/red").mkdir(parents=True)
    for name in ("a.jpg", "b.png"):
        PIL.Image.new("RGB", (40, 30), (254, 0, 0)).save(tmp_path / "images/red" / name)
    return tmp_path / "images"
