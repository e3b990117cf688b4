"""Where independent tasks run: in this process, or on the workers of a Dask scheduler."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from retina_cli.core.errors import RetinaError, listing, require_extra
from retina_cli.core.reporting.progress import log
from retina_cli.core.storage.manifests import command_line, on_behalf_of

CONNECT_SECONDS = 4

# Tasks seed torch's global generator and use every core that their process has.
_one_task_at_a_time = threading.Lock()


def run_tasks[Result](
    tasks: Iterable[Callable[[], Result]],
    scheduler: str | None,
    folder: Path,
    backlog: int = 1,
    when_killed: Callable[[Any], Result] | None = None,
) -> Iterator[Result]:
    """Yield each task's result as it ends. Workers must see `folder`, where tasks write.

    Tasks are drawn only as workers become free, `backlog` for each, so a task may depend on the
    results before it. `when_killed` gives the result for a task that kills its workers.
    """
    if scheduler is None:
        yield from (task() for task in tasks)
        return
    with _connect(scheduler) as client:
        from distributed import KilledWorker, as_completed

        tasks, running, checked = iter(tasks), as_completed(loop=client.loop), set[str]()
        submitted = {}
        while True:
            workers = set(client.nthreads())
            _check_shared(client, workers - checked, folder.absolute())
            checked |= workers
            for task in islice(tasks, max(0, backlog * max(1, len(workers)) - running.count())):
                future = client.submit(_as_the_user, task, Path.cwd(), command_line(), pure=False)
                running.add(future)
                submitted[future.key] = task
            if running.is_empty():
                return
            task = submitted.pop((future := next(running)).key)
            try:
                yield future.result()
            except KilledWorker:
                if when_killed:
                    yield when_killed(task)
                    continue
                raise RetinaError(
                    "A task keeps killing its workers, most likely for memory. "
                    "Give them more, and repeat the command to resume."
                ) from None


def _as_the_user[Result](task: Callable[[], Result], folder: Path, command: str) -> Result:
    """On a worker, read relative paths as the user meant them, and record the user's command."""
    if not folder.is_dir():
        raise RetinaError(f"A worker cannot see {folder}. All workers must mount it at that path.")
    with _one_task_at_a_time, chdir(folder), on_behalf_of(command):
        return task()


@contextmanager
def _connect(scheduler: str) -> Iterator[Any]:
    require_extra("cluster", "distributed")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RetinaError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`."
        ) from error
    with client:
        if not client.nthreads():
            log(f"Waiting for a worker to join {scheduler}")
            client.wait_for_workers(1)
        yield client


def _check_shared(client: Any, workers: set[str], folder: Path) -> None:
    if not workers:
        return
    folder.mkdir(parents=True, exist_ok=True)
    token = folder / f"{uuid.uuid4().hex}.partial"
    token.touch()
    try:
        sees = client.run(token.exists, workers=list(workers), on_error="ignore")
    finally:
        token.unlink()
    if blind := [worker for worker, found in sees.items() if not found]:
        raise RetinaError(
            f"The worker at {listing(blind, 3)} cannot see {folder}. "
            "Write to a file system that all workers mount at the same path."
        )
