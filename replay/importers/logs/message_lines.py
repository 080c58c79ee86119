"""Many runs in one file, each as `{"messages": [...]}` with `solved` and `task` if they are known."""

from collections.abc import Iterator

from replay.importers.content import Content, DamagedRun, runs_of
from replay.importers.logs.messages import is_request, run_of_messages
from replay.model.run import Run


def recognises(content: Content) -> bool:
    return is_request(content.first) and "role" not in content.first and not content.fields


def read(content: Content) -> Iterator[Run | DamagedRun]:
    return runs_of(
        content.record_word, content.records_or_errors(), lambda record: run_of_messages(record, content.source)
    )
