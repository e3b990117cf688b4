"""Writes the two reference pages, from the commands' help and the public docstrings."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent, fill

import typer

import retina_cli
from retina_cli.app import app

GENERATED = "`make reference` writes this page from the code."


def command_reference() -> Iterator[str]:
    yield f"# Command reference\n\n{GENERATED} [Commands](commands.md) explains what they share."
    for name, command in typer.main.get_command(app).commands.items():
        about, _, example = command.help.replace("\b\n", "").partition("Example:\n")
        yield f"## retina {name}\n\n{about.strip()}\n\n```bash\n{dedent(example).strip()}\n```"
        rows = ["| Argument or option | Meaning | Default |", "| --- | --- | --- |"]
        for each in command.params:
            spelling = ", ".join(each.opts) if each.opts[0].startswith("-") else each.name.upper()
            meaning = each.help or ""
            if each.metavar and "|" in each.metavar:
                meaning += f" One of: {each.metavar.replace('|', ', ')}."
            default = "required" if each.required else each.default or ""
            rows.append(f"| `{spelling}` | {meaning} | {default} |")
        yield "\n".join(rows)


def python_reference() -> Iterator[str]:
    yield f"# Python reference\n\n{GENERATED} [Python](python.md) is the introduction."
    for name in retina_cli.__all__:
        public = getattr(retina_cli, name)
        yield f"## {name}\n\n{described(name, public)}"
        for method, function in vars(public).items() if inspect.isclass(public) else ():
            if not method.startswith("_") and inspect.isfunction(function) and function.__doc__:
                yield f"### {name}.{method}\n\n{described(method, function)}"


def described(name: str, public: object) -> str:
    if public is retina_cli.RetinaError:
        arguments = ["*args"]
    else:
        parameters = inspect.signature(public).parameters.values()
        arguments = [
            str(each.replace(annotation=each.empty)) for each in parameters if each.name != "self"
        ]
    call = fill(f"{name}({', '.join(arguments)})", 100, subsequent_indent="    ")
    return f"```text\n{call}\n\n{inspect.getdoc(public)}\n```"


def pages() -> dict[str, str]:
    made = {"command-reference.md": command_reference(), "python-reference.md": python_reference()}
    return {name: "\n\n".join(parts) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
