"""What is known of the files so far, and what is still to be read. It holds no run's text, and does no I/O."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice

from replay.commands.show import Hit
from replay.ui.catalog.file_reader import FileFacts
from replay.ui.catalog.fork_parents import with_parents
from replay.ui.catalog.listing import Listing, Query, rows_for
from replay.ui.catalog.scanning import File
from replay.ui.catalog.summary import ListedRun
from replay.ui.catalog.worker import Question

SEARCHES_KEPT = 4  # so that two pages with different searches both come to an end
FILES_A_BATCH = 64


class Index:
    def __init__(self) -> None:
        self._files: dict[str, File] = {}  # newest first
        self._facts: dict[str, FileFacts] = {}  # those of a changed file stand until it is read again
        self._unread: dict[str, File] = {}
        self._grown: dict[str, File] = {}  # recordings with more to read, which is no cause to keep a user waiting
        self._text = ""  # that is being searched for
        self._searches: dict[str, _Search] = {}  # the latest last
        self._runs: dict[str, ListedRun] | None = None
        self._growing_is_next = False

    @property
    def running(self) -> list[str]:
        return [path for path, facts in self._facts.items() if facts.is_running]

    @property
    def runs(self) -> dict[str, ListedRun]:
        if self._runs is None:
            known = (self._facts[path] for path in self._files if path in self._facts)
            self._runs = with_parents([summary for facts in known for summary in facts.summaries])
        return self._runs

    def update(self, files: Mapping[str, File], ended: Iterable[str]) -> None:
        """Take in the files as they are now. `ended` are recordings whose recorder has gone."""
        changed = {path for path, file in files.items() if self._files.get(path) != file}
        ended = {path for path in ended if path in files}
        if not (changed or ended) and len(files) == len(self._files):
            return
        grown = (changed | set(self._grown)) & set(self.running) - ended
        unread = (changed | ended | set(self._unread)) - grown
        self._files = dict(sorted(files.items(), key=lambda item: -item[1].stamp.modified))
        self._unread = {path: file for path, file in self._files.items() if path in unread}
        self._grown = {path: files[path] for path in chain(self._grown, grown) if path in grown and path in files}
        self._facts = {path: facts for path, facts in self._facts.items() if path in files}
        self._runs = None
        for search in self._searches.values():
            search.left = {path: file for path, file in self._files.items() if path in search.left or path in changed}
            search.hits = {path: hits for path, hits in search.hits.items() if path in files}

    def next_questions(self) -> list[Question]:
        """Recordings take turns with the other files, so that neither keeps the other waiting."""
        left = self._searches[self._text].left if self._text else {}
        files = self._unread or left
        self._growing_is_next = not self._growing_is_next
        if self._grown and (self._growing_is_next or not files):
            files = self._grown
        return [Question(file, self._text, files is not left) for file in islice(files.values(), FILES_A_BATCH)]

    def take(self, question: Question, facts: FileFacts) -> None:
        """Take in an answer. A file that has changed since the question is left to be read again."""
        path = question.file.path
        if path not in self._files:
            return
        is_current = self._files[path] == question.file
        if search := self._searches.get(question.text):
            search.hits[path] = facts.hits
            if is_current:
                search.left.pop(path, None)
        if question.summarise:
            self._facts[path] = FileFacts(facts.summaries, is_foreign=facts.is_foreign)
            self._runs = None
            self._unread.pop(path, None)
            self._grown.pop(path, None)
            if not is_current:
                to_read = self._grown if facts.is_running else self._unread
                to_read[path] = self._files[path]

    def listing(self, query: Query) -> Listing:
        """From now on, files are searched for this query's text and no other."""
        self._text = query.text
        search = self._search_for(query.text) if query.text else _Search({})
        hits = {address: hit for found in search.hits.values() for address, hit in found.items()}
        rows, matching = rows_for(query, self.runs.values(), hits)
        skipped = [self._files[path].name for path, facts in self._facts.items() if facts.is_foreign]
        unsearched = (path for path in search.left if not (path in self._grown and path in search.hits))
        return Listing(rows, matching, len(self.runs), len(skipped), len({*self._unread, *unsearched}), skipped)

    def _search_for(self, text: str) -> "_Search":
        if text not in self._searches:
            foreign = {path for path, facts in self._facts.items() if facts.is_foreign} - set(self._unread)
            self._searches[text] = _Search({path: file for path, file in self._files.items() if path not in foreign})
        search = self._searches[text] = self._searches.pop(text)
        if len(self._searches) > SEARCHES_KEPT:
            del self._searches[next(iter(self._searches))]
        return search


class _Search:
    def __init__(self, left: dict[str, File]) -> None:
        self.left = left  # the files still to search
        self.hits: dict[str, dict[str, Hit]] = {}  # by file, and then by address
