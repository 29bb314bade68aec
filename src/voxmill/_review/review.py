"""`review` from start to finish: its file of decisions, its audit and its server."""

import logging
import threading
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

from werkzeug.serving import BaseWSGIServer

from voxmill._audit import lists
from voxmill._audit.job import AuditJob
from voxmill._audit.sources import Source
from voxmill._base.errors import UsageError, plural
from voxmill._corpus import CorpusSource
from voxmill._corpus.decisions import DecisionFile
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._recipes.recipe import Recipe
from voxmill._review.server import HOST, Application, listen, server_on
from voxmill._review.state import ReviewState
from voxmill._storage.paths import PathLike, local_path
from voxmill._storage.writing import check_writable
from voxmill._store.recipes import Overrides, optional_recipe
from voxmill._store.store import Store

_PATIENCE = 10  # seconds for which the audit is awaited, so that a small corpus opens with it
_OTHER_FORMATS = (".gz", ".json", ".jsonl", ".parquet", ".xls", ".xlsm", ".xlsx")

_log = logging.getLogger("voxmill")


class Review:
    """The result of `voxmill.review`: a page that is served until it is closed.

    As a context manager, it closes at the end of the `with` block.

    Attributes:
        url: The page's address, with its token.
        port: The port on which it is served.
    """

    def __init__(self, state: ReviewState, server: BaseWSGIServer, token: str) -> None:
        self._state, self._server = state, server
        self.port = server.port
        self.url = f"http://{HOST}:{self.port}/?token={token}"
        self._thread = threading.Thread(target=server.serve_forever, args=[0.1], daemon=True)
        self._thread.start()

    @property
    def counts(self) -> dict[str, int]:
        """The number of utterances in each state.

        The keys are `undecided`, `keep`, `reject`, `corrected`, `new` (with new findings) and
        `listed`. Listed utterances are undecided, but `prepare` leaves them out because an audit
        wrote them in the file.
        """
        return dict(self._state.status()["tally"])

    def wait(self) -> None:
        """Serve until Ctrl-C, or until another thread closes the review."""
        try:
            while self._thread.is_alive():
                self._thread.join(0.5)
        except KeyboardInterrupt:
            self.close()

    def close(self) -> None:
        """Stop serving. Every decision has already been saved."""
        self._state.stop()
        self._server.shutdown()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Review at {self.url}>"


def review(
    source: CorpusSource | Store,
    save: PathLike,
    *,
    port: int | None = None,
    wait: bool = True,
    recipe: Recipe | PathLike | None = None,
    overrides: Overrides = None,
    asr: PathLike | None = None,
    dnsmos: bool = False,
    only: Iterable[str] | None = None,
    skip: Iterable[str] | None = None,
    layout: str | None = None,
    root: PathLike | None = None,
    columns: ColumnOrder = None,
    column: ColumnRoles = None,
    encoding: str | None = None,
    join: JoinSource = None,
    jobs: int | None = None,
    run_commands: bool = False,
) -> Review:
    """Serve a page on which to hear every clip, and keep, reject or correct it.

    The page's address is printed.

    Args:
        source: A corpus, in any form that `prepare` takes, or a store, a view or a store's path.
        save: The CSV file of decisions, which is created or continued. Pass it to `prepare` as both
            `exclude` and `join`.
        port: The port, on this machine's loopback interface. By default, any free one.
        wait: Serve until Ctrl-C. If false, return at once, and serve until the result is closed.
        recipe: For a corpus, a recipe whose symbols and dictionary the transcripts should fit.
        overrides: Changes to the recipe, by dotted key, as in `{"audio.rate": 16000}`.
        asr: The name or folder of a Hugging Face recogniser, whose output is compared with the
            transcripts. It needs the `asr` extra.
        dnsmos: Also rate each clip with Microsoft's DNSMOS. It needs the `dnsmos` extra.
        only: The names of the checks to run. By default, all of them.
        skip: The names of the checks to leave out.
        layout: The corpus's layout, as in `prepare`.
        root: The folder where a list's relative paths start, as in `prepare`.
        columns: The fields of a list that has no header, as in `prepare`.
        column: The column that has a role, such as the text, as in `prepare`.
        encoding: The encoding of text files that are not UTF-8.
        join: A table of columns to add or replace by `id`, as in `prepare`.
        jobs: The number of threads. By default, one for each core.
        run_commands: Allow a shell to run the commands in `wav.scp`, as in `prepare`.

    Returns:
        The review, with its address and its counts of decisions.
    """
    chosen, path = optional_recipe(recipe, overrides), _checked_path(save)
    with listen(port or 0) as listener:  # the server takes a copy
        reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
        job = AuditJob(
            source, reading, recipe=chosen, asr=asr, dnsmos=dnsmos, only=only, skip=skip, jobs=jobs
        )
        file = _started_file(path, job.source)
        _log.info(f"Auditing {plural(len(job.source.table), 'utterance')}.")
        state = ReviewState(job, file)
        try:
            state.auditing.join(_PATIENCE)
            application = Application(state)
            served = Review(state, server_on(listener, application), application.token)
        except BaseException:
            state.stop()
            raise
    print(f"Open {served.url}", flush=True)
    _log.info(
        f"From another machine, first run: ssh -L {served.port}:{HOST}:{served.port} THIS_MACHINE\n"
        f"Each decision is saved in {save} at once. To stop, press Ctrl-C."
    )
    if wait:
        served.wait()
    return served


def _checked_path(save: PathLike) -> Path:
    """Refuse, before the corpus is read, a file that cannot take decisions."""
    path = local_path(save, "The file of decisions")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"Decisions are saved as CSV, so name a file such as {path.stem}.csv.")
    check_writable(save)
    if not lists.is_own_list(path):
        DecisionFile(path).refresh()
    return path


def _started_file(path: Path, source: Source) -> DecisionFile:
    """Make the file. What an audit listed in it stays out of `prepare`, until someone keeps it."""
    if lists.is_own_list(path):
        DecisionFile(path).save(flagged := lists.as_flagged(lists.own_findings(path)))
        count = plural(len(flagged), "utterance")
        _log.info(f"{path} lists {count} from an audit. Each is left out until it is kept.")
    file = DecisionFile(path, source.listed.meant, source.listed.written)
    with file.locked():
        if not (path.exists() and path.stat().st_size):
            file.save({})
    return file
