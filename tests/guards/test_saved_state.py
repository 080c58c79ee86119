"""What guards remember can be saved, and carried on in another process."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from replay.errors import GuardError
from replay.guards.driver import Driver
from replay.guards.spec import specs_for
from replay.model.run import ToolCall, Turn

GUARD_FILE = """
import replay
class Counting(replay.Guard):
    turns = 0
    def after_turn(self, turn): self.turns += 1
    def before_call(self, call): return replay.Advise(f"turn {self.turns}")
"""
CARRY_ON = """
import sys
from test_saved_state import Driver, GUARDS, fail_again, specs_for
driver = Driver(specs_for(GUARDS))
driver.restore(sys.stdin.buffer.read())
print(fail_again(driver, int(sys.argv[1])))
"""
GUARDS = ["spiral", "mine.py:Counting"]


def fail_again(driver, number):
    made = ToolCall("read", {}, turn=number)
    actions = driver.judge(Turn(number, calls=(made,)))
    actions += driver.after_call(1, replace(made, result="Error: no", failed=True))
    return [(action.action, action.message) for action in actions]


def test_a_drivers_state_carries_on_in_another_process():
    Path("mine.py").write_text(GUARD_FILE)
    driver = Driver(specs_for(GUARDS))
    fail_again(driver, 1)
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", CARRY_ON, "2"],
        input=driver.save(),
        env=os.environ | {"PYTHONPATH": f"{Path(__file__).parent}{os.pathsep}{os.environ['PYTHONPATH']}"},
    )
    here = fail_again(driver, 2)
    assert elsewhere.decode().strip() == str(here)
    assert [message[:15] for _, message in here] == ["turn 2", "read has failed"]


@pytest.mark.parametrize(("saved", "cause"), [(Driver(specs_for("repeat")).save(), "other guards"), (b"x", "be read")])
def test_a_driver_refuses_state_that_is_not_its_own(saved, cause):
    with pytest.raises(GuardError, match=cause):
        Driver(specs_for("spiral")).restore(saved)
