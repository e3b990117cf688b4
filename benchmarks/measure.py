"""Timing the product and a peer in turns, so that both meet the same machine."""

import time
from collections.abc import Callable
from statistics import median

from retina_cli.core.records import to_json

ROUNDS = 3
SECONDS_PER_ROUND = 0.7

Contender = tuple[Callable[[], object], int]


def rate(action: Callable[[], object], items: int) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS_PER_ROUND:
        action()
        calls += 1
    return calls * items / elapsed


def race(case: str, ours: Contender, **peers: Contender) -> None:
    """Print items a second. A contender is an action and the items that one call handles."""
    contenders = {"ours": ours, **peers}
    for action, _ in contenders.values():
        action()
    rounds = [{name: rate(*each) for name, each in contenders.items()} for _ in range(ROUNDS)]
    speeds = {name: median(each[name] for each in rounds) for name in contenders}
    for peer in peers:
        record = {"case": case, "peer": peer.replace("_", " "), "ours": speeds["ours"]}
        report(record | {"theirs": speeds[peer], "ratio": speeds["ours"] / speeds[peer]})


def report(record: dict[str, object]) -> None:
    print(to_json(record), flush=True)
