"""Timing the product and a peer in turns, so that both meet the same machine."""

import time
from collections.abc import Callable
from statistics import median

from retina_cli.core.reporting.records import to_json

ROUNDS = 3
SECONDS_PER_ROUND = 0.7

Contender = tuple[Callable[[], object], int]


def rate(action: Callable[[], object], items: int) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS_PER_ROUND:
        action()
        calls += 1
    return calls * items / elapsed


def speeds_of(contenders: dict[str, Contender]) -> dict[str, float]:
    """Items a second. A contender is an action and the items that one call handles."""
    for action, _ in contenders.values():
        action()
    rounds = [{name: rate(*each) for name, each in contenders.items()} for _ in range(ROUNDS)]
    return {name: median(each[name] for each in rounds) for name in contenders}


def race(case: str, ours: Contender, **peers: Contender) -> float:
    speeds = speeds_of({"ours": ours, **peers})
    for peer in peers:
        compare(case, speeds["ours"], peer.replace("_", " "), speeds[peer])
    return speeds["ours"]


def compare(case: str, ours: float, peer: str, theirs: float) -> None:
    speeds = {"ours": round(ours), "theirs": round(theirs) if theirs > 100 else theirs}
    report({"case": case, "peer": peer} | speeds | {"ratio": round(ours / theirs, 1)})


def report(record: dict[str, object]) -> None:
    print(to_json(record), flush=True)
