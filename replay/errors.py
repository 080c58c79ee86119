"""One error tree. Each message is one line for the user, and each class knows the exit status it leads to."""


class ReplayError(Exception):
    """The root of every error that `replay` raises on purpose."""

    exit_status = 2


class UsageError(ReplayError):
    """The options cannot work as given."""


class InputError(ReplayError):
    """A file cannot be read. The message names the file, the place and the cause."""


class UnknownFormatError(InputError):
    """A file is in no format that `replay` reads."""

    def __init__(self, message: str, reason: str = "unknown format") -> None:
        super().__init__(message)
        self.reason = reason  # what is said when a folder's file is skipped


class OutputError(ReplayError):
    """A file cannot be written."""


class UpstreamError(ReplayError):
    """The model's server cannot be reached."""


class BrokenSetup(ReplayError):
    """Forks fail for a reason outside the model, such as a crash of the agent, so their grades would mean nothing."""


class HookError(ReplayError):
    """Tools cannot be held still as asked."""


class ToolChanged(HookError):
    """A tool's code has changed since it was recorded, and nobody has said whether to hold it all the same."""


class GuardError(ReplayError):
    """A guard cannot be built, or crashed."""


class UnknownUsageError(GuardError):
    """A spending cap met a run that has no token counts."""


class Diverged(ReplayError):
    """The agent did not do what was recorded."""

    exit_status = 1

    def __init__(self, turn: int, reason: str) -> None:
        super().__init__(turn, reason)
        self.turn = turn
        self.reason = reason

    def __str__(self) -> str:
        return f"diverged at turn {self.turn}: {self.reason}"


class NotReachedError(ReplayError):
    """What the run was for never happened: no model call, no fork point, or not the expected guard action."""

    exit_status = 1


class NotAllowed(ReplayError):
    """A fork that reuses results came to a call that the recording lacks, and whose tool may not run."""

    exit_status = 1


class Stopped(ReplayError):
    """A guard stopped the run."""

    exit_status = 3

    def __init__(self, turn: int, guard: str, reason: str) -> None:
        super().__init__(turn, guard, reason)
        self.turn = turn
        self.guard = guard
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.guard} stopped the run at turn {self.turn}: {self.reason}"


class BudgetSpent(Stopped):
    """The next live call could have passed the command's budget."""
