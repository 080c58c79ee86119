"""A copy in the usual temporary folder, whose path is short enough to be the end of another."""

import pytest

from replay.engine.relocation import Relocation
from replay.model.run import Run


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("in /tmp/replay-fork-a1/src", "in /home/me/shop/src"),
        ("cc -I/tmp/replay-fork-a1", "cc -I/home/me/shop"),
        ("file:///tmp/replay-fork-a1/a.py", "file:///home/me/shop/a.py"),
        ("/bin:/tmp/replay-fork-a1", "/bin:/home/me/shop"),
        ("/home/me/.gemini/tmp/replay-fork-a1/memory", "/home/me/.gemini/tmp/shop/memory"),
    ],
)
def test_a_folder_that_is_named_after_the_copy_is_not_the_copy(sent, kept):
    relocation = Relocation(Run(()), "/home/me/shop", "/tmp/replay-fork-a1")
    assert relocation.as_recorded({"text": sent}) == {"text": kept}
