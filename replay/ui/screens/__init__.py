"""What is served at each address. A screen only reads. An action is posted, and may spend money."""

from collections.abc import Callable

from replay.ui.fields import Fields
from replay.ui.screens import job, proposals, reading, stepping
from replay.ui.site import GoTo, Screen, Site

Handler = Callable[[Site, Fields], Screen | GoTo]

SCREENS: dict[str, Handler] = {
    "": reading.list_screen,
    "run": reading.run_screen,
    "compare": reading.compare_screen,
    "record": proposals.record_screen,
    "job": job.screen,
}
ACTIONS: dict[str, Handler] = {
    "record": proposals.record,
    "fork": proposals.fork,
    "measure": proposals.measure,
    "bisect": proposals.bisect,
    "go-back": proposals.go_back,
    "stop": job.stop,
    "resume": stepping.resume,
    "pause": stepping.pause,
    "breakpoints": stepping.set_breakpoints,
}
