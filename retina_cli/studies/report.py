"""One HTML file for a set of runs. Figures are embedded, and nothing is fetched."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from retina_cli import __version__
from retina_cli.core.reporting.figures import render, style
from retina_cli.core.reporting.pages import Pages
from retina_cli.core.reporting.svg import to_svg
from retina_cli.core.reporting.tables import Table, build_tables
from retina_cli.core.storage.outputs import Output, stamp_for
from retina_cli.core.storage.runs import Run
from retina_cli.options import ScoringOptions
from retina_cli.prosthesis.data.targets import target_files
from retina_cli.studies.evaluation import checked_groups, with_baseline
from retina_cli.studies.figures import curves, marked
from retina_cli.tasks import COLUMNS, Task


class Picture(NamedTuple):
    caption: str
    png: str
    """In base 64."""


class Section(NamedTuple):
    title: str
    tables: list[Table]
    parts: list[Picture | Pages]


def write_report(runs: Sequence[Run], options: ScoringOptions, output: Output) -> None:
    groups = checked_groups(runs, options)
    stamp = stamp_for("report", options, *(run.store.content for run in runs))
    with output.writing(target_files(options.targets), stamp) as draft, style():
        environment = Environment(
            loader=PackageLoader(__package__, "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)
        environment.filters["as_svg"] = lambda panel: to_svg(
            panel.chart, panel.title, panel.proportion
        )
        script = (files(__package__) / "sorting.js").read_text(encoding="utf-8")
        page = environment.get_template("report.html").render(
            sections=[_section(task, group, options) for task, group in groups.items()],
            runs=runs,
            script=script,
            script_hash=_base64(hashlib.sha256(script.encode()).digest()),
            version=__version__,
            stamp=stamp,
            synthetic=any(run.synthetic for run in runs),
        )
        draft.path.write_text(page, encoding="utf-8", errors="replace")


def _section(task: Task, runs: list[Run], options: ScoringOptions) -> Section:
    tables = build_tables(list(task.evaluate(runs, with_baseline(options))), COLUMNS)
    parts: list[Picture | Pages] = []
    stepped = [run for run in runs if run.facts.steps]
    training = [("Training curves", curves(stepped))] if stepped else []
    for part in chain(training, task.report(runs, options)):
        if isinstance(part, Pages):
            parts.append(part)
        else:
            caption, figure = part
            parts.append(Picture(caption, _base64(render(marked(figure, runs)))))
    # Pages are long, so they come after all the figures.
    return Section(task.title, tables, sorted(parts, key=lambda part: isinstance(part, Pages)))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
