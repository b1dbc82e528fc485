"""What becomes of a worker's copy of the dataset when the worker ends."""

import pytest

from support import run_script

PROGRAM = """
    import os, pathlib, sys, tempfile, weakref
    import torch, headrace as hr

    folder = pathlib.Path(__file__).parent
    os.environ.setdefault("TRAINING_PID", str(os.getpid()))

    class Noted:
        def __init__(self, name):
            self.path = str(folder / os.environ.get("LOADER", "") / name)
        # The modules may be gone by then.
        def __del__(self, mark=os.mkdir):
            if self.is_in_worker():
                mark(self.path)
        def is_in_worker(self, getpid=os.getpid, training=int(os.environ["TRAINING_PID"])):
            return getpid() != training

    class Rows(Noted):
        def __len__(self):
            return 1
        def __getitem__(self, index):
            here = folder / os.environ["LOADER"]
            self.cycle = Noted("cycle")
            self.cycle.me = self.cycle
            self.scratch = tempfile.NamedTemporaryFile(dir=here, prefix="scratch")
            self.writer = Writer(here / "written")
            return index
        def collate(self, samples):
            return samples

    class Writer:
        def __init__(self, path):
            self.file = open(path, "w")
        def __del__(self):
            self.file.write("the end")
            self.file.close()

    of_module = Noted("global")

    if __name__ == "__main__":
        for name, kind in ("torch", torch.utils.data.DataLoader), ("ours", hr.DataLoader):
            os.environ["LOADER"] = name
            (here := folder / name).mkdir()
            rows = Rows("dataset")
            list(kind(rows, num_workers=1, collate_fn=rows.collate, multiprocessing_context=METHOD))
            print(sorted(path.name[:7] for path in here.iterdir()), (here / "written").read_text())
        sys.stdout.flush()
        os._exit(0)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_dataset_is_finalised_where_pytorch_finalises_it(tmp_path, method):
    theirs, ours = run_script(tmp_path, PROGRAM.replace("METHOD", repr(method))).splitlines()
    assert ours == theirs
    assert ("dataset" in ours) == (method == "spawn")
