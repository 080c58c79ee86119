"""Which changes to a folder are seen, which files are read to see them, and which folders are too large."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.errors import InputError
from replay.runner.workspace import Workspace
from replay.runner.workspace_listing import Lister, Stamp


def changed(workspace):
    return {name: file and file.content for name, file in workspace.changes(1).files.items()}


@pytest.fixture
def clock(monkeypatch):
    """The seconds that have passed, as the workspace sees them."""
    clock = SimpleNamespace(seconds=0)
    time = SimpleNamespace(monotonic=lambda: clock.seconds, time_ns=lambda: 2**63)
    monkeypatch.setattr("replay.runner.workspace.time", time)
    return clock


@pytest.fixture
def settled(clock):
    """A workspace whose files are old enough for their stamps to be trusted."""
    for name in ("a", "b", "one/c", "two/c"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    workspace, newest = Workspace(Path()), Path("two/c").stat().st_ctime_ns
    with tempfile.TemporaryFile() as probe:
        while os.fstat(probe.fileno()).st_ctime_ns <= newest:  # the real tick must be over too
            os.utime(probe.fileno())
    workspace.changes(0)
    clock.seconds += 60
    assert changed(workspace) == {}
    return workspace


def test_only_a_file_that_changed_is_read(settled, monkeypatch):
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.name) or read_bytes(path))
    Path("b").write_text("new")
    assert (changed(settled), read) == ({"b": b"new"}, ["b"])


def test_a_change_of_the_same_size_with_its_time_put_back_is_seen(settled):
    before = Path("a").stat()
    Path("a").write_text("z")
    os.utime("a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changed(settled) == {"a": b"z"}


def test_files_whose_folders_swapped_names_are_seen(settled):
    for old, new in (("one", "spare"), ("two", "one"), ("spare", "two")):
        Path(old).rename(new)
    assert changed(settled) == {"one/c": b"two/c", "two/c": b"one/c"}


def test_a_file_that_is_only_touched_is_no_change(settled):
    Path("a").write_text("a")
    assert changed(settled) == {}


def test_a_file_that_is_made_executable_is_seen(settled):
    Path("a").chmod(0o755)
    assert settled.changes(1).files["a"].executable


def test_a_changed_gitignore_applies_at_once(settled):
    Path(".gitignore").write_text("c")
    assert changed(settled) == {".gitignore": b"c", "one/c": None, "two/c": None}
    Path(".gitignore").write_text("a")
    assert changed(settled) == {".gitignore": b"a", "a": None, "one/c": b"one/c", "two/c": b"two/c"}


def test_no_write_is_missed_where_the_clock_ticks_every_two_seconds(clock, monkeypatch):
    ticks, real_list = {}, Lister.list

    def coarse_list(lister, most):
        listing = real_list(lister, most)
        for name, stamp in listing.files.items():
            listing.files[name] = Stamp(*stamp)._replace(changed=ticks[name], modified=ticks[name])
        return listing

    monkeypatch.setattr(Lister, "list", coarse_list)

    @settings(max_examples=100)
    @given(st.lists(st.sampled_from(["a", "b", "look", "look", 0.7, 1.9]), min_size=10, max_size=40))
    def check(steps):
        folder = Path(tempfile.mkdtemp())
        workspace, unseen, clock.seconds = Workspace(folder), {}, 0
        for number, step in enumerate([*steps, "look"]):
            if step == "look":
                assert changed(workspace) == unseen
                unseen = {}
            elif isinstance(step, str):
                unseen[step], ticks[step] = bytes([number]), int(clock.seconds // 2)
                (folder / step).write_bytes(unseen[step])
            else:
                clock.seconds += step

    check()


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"data/big": (64 << 20) + 1, "a": 1}, "has 65 MB, and the limit for one file is 64 MB.* such as data/big, in"),
        ({f"data/{n}": 60 << 20 for n in range(5)}, "holds 300 MB, and the limit is 256 MB.* such as data/, in"),
        ({f"modules/{n}": 0 for n in range(30)}, "more than 20 files and folders.* such as modules/, in"),
    ],
    ids=["one file", "all files", "their number"],
)
def test_a_workspace_over_a_limit_is_refused_unread(sizes, message, monkeypatch):
    monkeypatch.setattr("replay.runner.workspace_listing.MAX_PATHS", 20)
    monkeypatch.setattr(Path, "read_bytes", lambda path: pytest.fail(f"{path} was read"))
    for name, size in sizes.items():
        Path(name).parent.mkdir(exist_ok=True)
        with Path(name).open("wb") as file:
            file.truncate(size)
    with pytest.raises(InputError, match=message):
        Workspace(Path()).changes(0)
