"""One HTML file for a set of runs. Figures are embedded, and nothing is fetched."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from retina_cli import __version__, domains
from retina_cli.core.reporting.figures import render, style
from retina_cli.core.reporting.tables import build_tables
from retina_cli.core.storage.outputs import output_file
from retina_cli.core.storage.runs import Run


def write_report(runs: Sequence[Run], output: Path, force: bool = False, **options: Any) -> Path:
    with output_file(output, force) as draft, style():
        sections = [
            _section(domain, group, options) for domain, group in domains.by_domain(runs).items()
        ]
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
        )
        environment.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)
        page = environment.get_template("report.html").render(
            sections=sections,
            runs=runs,
            version=__version__,
            synthetic=any(run.facts.get("synthetic") for run in runs),
        )
        draft.write_text(page, encoding="utf-8", errors="replace")
    return output


def _section(domain: str, runs: list[Run], options: dict[str, Any]) -> dict[str, Any]:
    evaluate, draw = (
        domains.function(domain, "evaluation", "evaluate"),
        domains.function(domain, "figures", "for_report"),
    )
    records = list(evaluate(runs, **domains.accepted(evaluate, options | {"baseline": True})))
    figures = [
        (caption, base64.b64encode(render(figure)).decode())
        for caption, figure in draw(runs, **domains.accepted(draw, options))
    ]
    return {"title": domains.TITLES[domain], "tables": build_tables(records), "figures": figures}
