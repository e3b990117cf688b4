"""Keeping users' text as text in Markdown, LaTeX and spreadsheets."""

import re

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
} | {character: "\\" + character for character in "&%$#_{}"}
ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def for_markdown(text: str) -> str:
    return re.sub(
        r"[\\`*_|\[\]~$&<>]", lambda found: ENTITIES.get(found[0], "\\" + found[0]), one_line(text)
    )


def for_latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(LATEX))


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return "'" + text if text.lstrip()[:1] in tuple("=+-@") else text
