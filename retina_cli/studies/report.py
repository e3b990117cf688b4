"""One HTML file for a set of runs. Figures are embedded, and nothing is fetched."""

import base64
import json
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from retina_cli import __version__
from retina_cli.core.reporting.figures import render, style
from retina_cli.core.reporting.tables import Table, build_tables
from retina_cli.core.storage.outputs import Output, stamp_for
from retina_cli.core.storage.runs import Run
from retina_cli.options import ScoringOptions
from retina_cli.prosthesis.data.targets import target_files
from retina_cli.studies.evaluation import checked_groups, with_baseline
from retina_cli.studies.figures import curves, marked
from retina_cli.tasks import COLUMNS, Task


class Section(NamedTuple):
    title: str
    tables: list[Table]
    figures: list[tuple[str, str]]
    """Each caption, and its PNG in base 64."""


def write_report(runs: Sequence[Run], options: ScoringOptions, output: Output) -> None:
    groups = checked_groups(runs, options)
    stamp = stamp_for("report", options, *(run.store.content for run in runs))
    with output.writing(target_files(options.targets), stamp) as draft, style():
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
        )
        environment.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)
        page = environment.get_template("report.html").render(
            sections=[_section(task, group, options) for task, group in groups.items()],
            runs=runs,
            version=__version__,
            stamp=stamp,
            synthetic=any(run.synthetic for run in runs),
        )
        draft.path.write_text(page, encoding="utf-8", errors="replace")


def _section(task: Task, runs: list[Run], options: ScoringOptions) -> Section:
    tables = build_tables(list(task.evaluate(runs, with_baseline(options))), COLUMNS)
    figures = [
        (caption, base64.b64encode(render(marked(figure, runs))).decode())
        for caption, figure in chain(
            [("Training curves", curves(runs))], task.report(runs, options)
        )
    ]
    return Section(task.title, tables, figures)
