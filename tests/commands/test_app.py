import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from support import ROOT, refusal, retina, shell

from retina_cli import __version__
from retina_cli.app import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_shows_an_example(command):
    assert re.search(rf"Example:\n.*retina {command}", retina(f"{command} --help"))


def test_help_imports_nothing_heavy():
    loaded = shell(sys.executable, "-c", "import sys, retina_cli.app; print(*sys.modules)").split()
    assert not {"numpy", "torch", "pydantic", "pandas"} & set(loaded)


def test_version_and_completion():
    assert retina("--version") == f"retina {__version__}\n"
    offered = shell(
        "retina", _RETINA_COMPLETE="complete_bash", COMP_WORDS="retina ge", COMP_CWORD="1"
    )
    assert offered.split() == ["gen-pairs", "gen-drawings"]


def test_nothing_to_work_on():
    assert "retina train" in refusal("eval")
    assert "command before this one" in refusal("eval -", stdin="")
    assert "absent.npy: No such file" in refusal("simulate absent.npy -o out.npy")


def test_every_dependency_is_declared_and_used():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line
        for name, lines in project["optional-dependencies"].items()
        if name != "dev"
        for line in lines
    ]
    declared = {re.match(r"[\w-]+", line)[0].lower() for line in project["dependencies"] + extras}
    imported = set()
    for path in (ROOT / "retina_cli").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add(
                    (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
                )
    imported.remove("triton")  # It comes with those builds of torch that can use it.
    owners = packages_distributions()
    used = {owners[name][0].lower() for name in imported - sys.stdlib_module_names - {"retina_cli"}}
    # distributed comes as an extra of dask, and torch's exporter needs onnxscript.
    assert used - {"distributed"} == declared - {"dask", "onnxscript"}
