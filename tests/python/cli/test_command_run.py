"""`headrace run`."""

import json
import textwrap

import pytest

import headrace as hr
from command_support import Command, run
from support import each

# It knows nothing of headrace, but can tell whose iterator it has.
PROGRAM = """
    import json, multiprocessing, os, sys
    had_torch = "torch" in sys.modules
    import neighbour
    from torch.utils.data import DataLoader

    class Squares:
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return index * index

    def show(**options):
        batches = iter(DataLoader(Squares(), 2, num_workers=1, **options))
        owner = type(batches).__module__.split(".")[0]
        print(owner, [each.tolist() for each in batches], flush=True)

    if __name__ == "__main__":
        print(json.dumps([sys.argv[1:], __file__, had_torch]), flush=True)
        os.chdir("/")
        show(multiprocessing_context="spawn")
        child = multiprocessing.get_context("spawn").Process(target=show)
        child.start()
        child.join()
"""


@each("program", {"script": ["project/train.py"], "module": ["-m", "project.train"]})
def test_run_puts_a_program_and_the_processes_that_it_spawns_on_the_engine(tmp_path, program):
    (tmp_path / "project").mkdir()
    script = tmp_path / "project" / "train.py"
    script.write_text(textwrap.dedent(PROGRAM))
    (tmp_path if "-m" in program else script.parent).joinpath("neighbour.py").touch()
    arguments = ["--", "-m", "--help", "two words", "--version"]
    done = run(tmp_path, "run", *program, *arguments)
    assert (done.status, done.err) == (0, "")
    first, *rest = done.out.splitlines()
    assert json.loads(first) == [arguments, str(script), False]
    assert rest == ["headrace [[0, 1], [4, 9]]"] * 2


@pytest.mark.parametrize(
    ("source", "status", "last_words"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit('no data')", 1, "no data\n"),
        ("raise KeyError('lost')", 1, "KeyError: 'lost'\n"),
        ("raise KeyboardInterrupt", -2, "KeyboardInterrupt\n"),
    ],
)
def test_run_ends_as_the_script_does(tmp_path, source, status, last_words):
    (tmp_path / "run").write_text(source)
    done = run(tmp_path, "run", "run")
    assert done.status == status
    assert done.err.endswith(last_words)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.py"], "cannot open absent.py"),
        (["/"], "a folder without __main__.py"),
        (["-m", "absent"], "no module named absent"),
        (["-m", "absent.train"], "no module named absent.train"),
    ],
)
def test_a_program_that_is_not_there_is_explained(capfd, request, arguments, complaint):
    request.addfinalizer(hr.uninstall)
    assert complaint in Command(capfd).error("run", *arguments, status=2)
