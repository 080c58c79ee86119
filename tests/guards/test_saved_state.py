"""What guards remember can be saved, and carried on in another process."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from replay.guards.session import GuardSession
from replay.guards.spec import specs_for
from replay.model.turns import ToolCall, Turn

GUARD_FILE = """
import replay
class Counting(replay.Guard):
    turns = 0
    def after_turn(self, turn): self.turns += 1
    def before_call(self, call): return replay.Advise(f"turn {self.turns}")
"""
CARRY_ON = """
import pickle, sys
from test_saved_state import GuardSession, GUARDS, fail_again, specs_for
session = GuardSession(specs_for(GUARDS))
session.memory = pickle.load(sys.stdin.buffer)
print(fail_again(session, int(sys.argv[1])))
"""
GUARDS = ["spiral", "mine.py:Counting"]


def fail_again(session, number):
    made = ToolCall("read", {}, turn=number)
    actions = session.judge(Turn(number, calls=(made,)))
    actions += session.after_call(1, replace(made, result="Error: no", failed=True))
    return [(action.action, action.message) for action in actions]


def test_a_sessions_memory_carries_on_in_another_process():
    Path("mine.py").write_text(GUARD_FILE)
    session = GuardSession(specs_for(GUARDS))
    fail_again(session, 1)
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", CARRY_ON, "2"],
        input=pickle.dumps(session.memory),
        env=os.environ | {"PYTHONPATH": f"{Path(__file__).parent}{os.pathsep}{os.environ['PYTHONPATH']}"},
    )
    here = fail_again(session, 2)
    assert elsewhere.decode().strip() == str(here)
    assert [message[:15] for _, message in here] == ["turn 2", "read has failed"]
