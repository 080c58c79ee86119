"""Python imports this at start-up. It connects the hook, then hands over to the sitecustomize that it hides."""

import importlib
import os
import sys

_ours = sys.modules[__name__]
_hook = importlib.import_module("replay_hook")
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # noqa: PTH120  # pathlib is slow to load
_hook.connect_from_environment()

del sys.modules[__name__]
try:
    importlib.import_module(__name__)
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
    sys.modules[__name__] = _ours
_hook.hush_rejections()
