"""Spikes and times in CSV and text files."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted

from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.reading.arrays import ArraySource
from retina_cli.core.reading.sheet_layout import (
    NUMBER,
    Layout,
    find_header,
    first_lines,
    is_blank,
    plain,
)
from retina_cli.core.reading.sheet_rows import NO_NUMBER
from retina_cli.core.reading.spreadsheets import Sheet, find_layout, places_of, read_columns
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats.unit_numbers import are_one_cell
from retina_cli.ganglion.importing.trains import LABEL_COLUMNS, SpikeTrains, numbered

TEXT_FILES = (".txt", ".csv", ".tsv")
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "usec", "microseconds"), "us"),
    **dict.fromkeys(("samples", "sample", "sample_index"), "samples"),
}
TIME_WORDS = [
    f"{owner}{word}{plural}"
    for owner in ("", "spike_", "spike", "frame_", "frame", "trigger_")
    for word in ("time", "timestamp", "time_stamp", "onset", "onset_time", "t")
    for plural in ("", "s")
]
# Each spelling of a time column's header, with the unit that it states.
TIME_HEADERS: dict[str, str | None] = {
    **dict.fromkeys(TIME_WORDS),
    **{word: UNIT_WORDS[word] for word in ("seconds", "milliseconds", "microseconds")},
    **{
        f"{word}{link}{spelling}": unit
        for word in TIME_WORDS
        for link in ("_", "_in_")
        for spelling, unit in UNIT_WORDS.items()
    },
}


def _spellings(*words: str) -> list[str]:
    endings = ("id", "ids", "name", "label", "number", "num", "no", "nr", "index", "idx")
    tails = ("", "s", *endings, *(f"_{ending}" for ending in endings))
    return [word + tail for word in words for tail in tails]


# What tells cells apart, from the largest part of a rig to the smallest.
NAME_HEADERS = {
    "well": _spellings("well"),
    "probe": _spellings("probe", "array", "mea"),
    "shank": _spellings("shank"),
    "group": _spellings("electrode_group", "channel_group"),
    "tetrode": _spellings("tetrode", "tt"),
    "electrode": _spellings("electrode", "elec", "site"),
    "channel": _spellings("channel", "chan", "ch"),
    "cell": _spellings("cell", "unit", "cluster", "neuron", "spike_cluster", "sort_code"),
}
# The parts that are so small that one cell may be seen on several.
SITES = ("electrode", "channel")
TRIAL_HEADERS = {"trial": _spellings("trial", "repeat", "sweep")}
# Columns that cannot be what tells cells apart, so a file with no others holds one cell.
ABOUT_A_SPIKE = re.compile(r"|index|n|spike(_id|_no|_number|_index)?|amp(litude)?s?(_.*)?")
# What a folder of cells may hold besides them. Such a file's name is made of these words alone.
NO_CELL = re.compile(
    r"((frame|trigger|ttl|sync|pulse|onset|stim|stimulus|read_?me|note|log|info|metadata|param"
    r"|test|train|trial)s?_?(time(stamp)?s?)?_?)+"
)
# Of this many intervals or more, a clock has this share within this share of the usual one.
FEWEST_TICKS, EVEN_SHARE, JITTER = 50, 0.9, 0.05
# Among numbered files, one with no number is no cell below this share of the usual spikes.
FEW = 0.05
NO_HEADER = (
    "needs a header row with the columns cell, time. "
    "Or give each cell a column of rising times, under its name."
)


def read_spikes(source: ArraySource, clock: Clock) -> SpikeTrains:
    path = Path(str(source))
    spikes = _read_folder(path, clock) if path.is_dir() else _read_file(path, clock)
    if not any(len(train) for train in spikes.times.values()):
        raise RetinaError(f"{path} holds no spikes.")
    return spikes


def read_times(source: ArraySource, clock: Clock) -> np.ndarray:
    path = Path(str(source))
    if (row := _single_row(path)) is not None:
        return clock.seconds(row, path)
    layout = _timed_layout(path)
    if not layout and (wide := _wide_layout(path)) and len(wide.header) == 1:
        layout = replace(wide, header=[f"time {_name_and_unit(wide.header[0])[1] or ''}"])
    if not layout:
        raise RetinaError(f"{path} needs a header row with the column time, or only one column.")
    sheet, seconds = _read_timed(layout, {}, clock)
    if not sheet:
        raise RetinaError(f"{path} has no rows.")
    return seconds(slice(None))


def _read_folder(folder: Path, clock: Clock) -> SpikeTrains:
    # Hidden files are the operating system's.
    entries = natsorted((path for path in folder.iterdir() if path.name[0] != "."), key=str)
    files = [path for path in entries if path.suffix.lower() in TEXT_FILES and not path.is_dir()]
    others = [path.name for path in entries if path not in files]
    named_otherwise = [path for path in files if NO_CELL.fullmatch(plain(path.stem))]
    if not (files := [path for path in files if path not in named_otherwise]):
        raise RetinaError(
            f"{folder} holds neither Kilosort's spike_times.npy nor a text file for each cell "
            f"({listing(TEXT_FILES)})."
        )
    spikes = SpikeTrains({}, notes=[f"Read {len(files)} text files of spike times in {folder}."])
    for path in files:
        found = _read_file(path, clock)
        spikes.notes += found.notes
        for cell, train in (found.times or {"": np.empty(0)}).items():
            name = f"{path.stem}-{cell}" if len(found.times) > 1 else path.stem
            if name in spikes.times:
                raise RetinaError(f"{folder} has two files for the cell {name}. Keep one.")
            spikes.times[name] = train
            if cell in found.labels:
                spikes.labels[name] = found.labels[cell]
    clocks = [name for name, train in spikes.times.items() if _ticks_evenly(train)]
    if 0 < len(clocks) < len(spikes.times):
        spikes.leave_out(clocks)
        spikes.notes.append(f"Left out, since they are as even as triggers: {listing(clocks)}.")
    if strays := _strays(spikes):
        spikes.leave_out(strays)
        spikes.notes.append(
            "Left out, since they hold few times and are not numbered as the other files are: "
            f"{listing(strays)}. To keep one as a cell, put a number in its name."
        )
    if names := [path.name for path in named_otherwise]:
        spikes.notes.append(
            f"Left out, since their names suggest notes or triggers: {listing(names)}."
        )
    if silent := [name for name, train in spikes.times.items() if not len(train)]:
        spikes.notes.append(f"Kept as silent cells, since they have no spikes: {listing(silent)}.")
    if others:
        spikes.notes.append(f"Left out, since they are not text files: {listing(others)}.")
    return spikes


def _strays(spikes: SpikeTrains) -> list[str]:
    unnumbered = [name for name in spikes.times if not any(map(str.isdigit, name))]
    counts = [len(train) for name, train in spikes.times.items() if name not in unnumbered]
    if len(counts) <= len(unnumbered):
        return []
    return [name for name in unnumbered if len(spikes.times[name]) < FEW * np.median(counts)]


def _ticks_evenly(train: np.ndarray) -> bool:
    if len(gaps := np.diff(train)) < FEWEST_TICKS:
        return False
    return bool(np.isclose(gaps, np.median(gaps), rtol=JITTER).mean() >= EVEN_SHARE)


def _read_file(path: Path, clock: Clock) -> SpikeTrains:
    if (row := _single_row(path)) is not None:
        return SpikeTrains({path.stem: np.sort(clock.seconds(row, path))})
    if not (layout := _timed_layout(path)):
        return _read_wide(path, clock)
    names = places_of(layout, NAME_HEADERS)
    others = [name for name in map(plain, layout.header) if name not in TIME_HEADERS]
    if not (names or all(ABOUT_A_SPIKE.fullmatch(name) for name in others)):
        raise RetinaError(
            f"{path} has the columns {listing(layout.header)}. Call the one that names each "
            "spike's cell 'cell', or, for a single cell, keep only the times."
        )
    headers = list(map(plain, layout.header))
    verdicts = {name: headers.index(name) for name in LABEL_COLUMNS if name in headers}
    about = places_of(layout, TRIAL_HEADERS) | verdicts
    sheet, seconds = _read_timed(layout, names | about, clock)
    if "trial" in sheet and sheet:
        _check_one_clock(sheet, seconds(slice(None)))
    if names and sheet:
        spikes = _by_cell(sheet, {name: layout.header[at] for name, at in names.items()}, seconds)
    else:
        spikes = SpikeTrains({path.stem: np.sort(seconds(slice(None)))})
    spikes.notes[:0] = _totals_note(sheet)
    return spikes


def _by_cell(
    sheet: Sheet, headers: dict[str, str], seconds: Callable[[slice], np.ndarray]
) -> SpikeTrains:
    """`headers` has the columns that may tell cells apart, each with its spelling in the file."""
    owners, cells = _cells(sheet, list(headers))
    names = ["-".join(parts) for parts in cells.itertuples(index=False)]
    if len(set(names)) < len(names):
        raise RetinaError(
            f"{sheet.path}: two cells get one name from {listing(cells)}. Rename one."
        )
    spikes = SpikeTrains.gathered(owners, names, seconds)
    for site in (site for site in SITES if site in cells and "cell" in cells):
        if are_one_cell(sheet.path, cells, [spikes.times[name] for name in names], site):
            larger = {name: header for name, header in headers.items() if name not in SITES}
            spikes = _by_cell(sheet, larger, seconds)
            spikes.notes.append(
                f"In {sheet.path}, a unit on more than one {headers[site]} is taken for one cell."
            )
            return spikes
    if len(cells.columns) > 1:
        *places, unit = (headers[column] for column in cells)
        spikes.notes.append(
            f"In {sheet.path}, {unit} repeats on each {' and '.join(places)}, so there are "
            f"{len(names)} cells, with names such as {names[0]}."
        )
    for column in (column for column in LABEL_COLUMNS if column in sheet):
        labels, codes = sheet.names(column, gaps=True), np.zeros(len(names), np.int64)
        codes[owners] = labels.codes
        for name, verdict in zip(names, labels.categories[codes], strict=True):
            spikes.label(name, verdict)
    return spikes


def _timed_layout(path: Path) -> Layout | None:
    return find_layout(path, {"time": list(TIME_HEADERS)})


def _read_timed(
    layout: Layout, names: dict[str, int], clock: Clock
) -> tuple[Sheet, Callable[[slice], np.ndarray]]:
    """The sheet, and a way to get the seconds of some rows without a copy of them all."""
    place = places_of(layout, {"time": list(TIME_HEADERS)})["time"]
    sheet = read_columns(layout, {**names, "time": place}, ["time"], skip_totals=True)
    if not sheet:
        return sheet, lambda _: np.empty(0)
    times, stated = sheet.numbers("time"), TIME_HEADERS[plain(layout.header[place])]
    return sheet, lambda rows: clock.seconds(times[rows], layout.path, stated)


def _check_one_clock(sheet: Sheet, seconds: np.ndarray) -> None:
    """Times that start again in each trial would all land on the first."""
    trials = pd.Series(seconds).groupby(sheet.names("trial", gaps=True), observed=True)
    spans = trials.agg(["min", "max"]).drop("", errors="ignore").sort_values("min").to_numpy()
    if (spans[1:, 0] < spans[:-1, 1]).any():
        raise RetinaError(
            f"{sheet.path}: the trials overlap in time, as if each had its own clock. Add each "
            "trial's start to its times, or, if they do share a clock, remove the trial column."
        )


def _cells(sheet: Sheet, columns: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Each spike's cell, and for each cell the fewest columns that tell it from the others."""
    owners, cells = np.zeros(len(sheet), np.uint8), pd.DataFrame(index=[0])
    for column in columns:
        names = sheet.names(column, gaps=column != columns[-1])
        if len(cells) > 1:
            pair = owners.astype(np.int64) * len(names.categories) + names.codes
            owners, pairs = numbered(pair.__getitem__, len(pair))
        else:
            owners, pairs = names.codes, list(range(len(names.categories)))
        earlier, own = np.divmod(pairs, len(names.categories))
        cells = cells.iloc[earlier].assign(**{column: names.categories[own]})
    for column in reversed(columns[:-1]):
        if not (fewer := cells.drop(columns=column)).duplicated().any():
            cells = fewer
    for column in cells:
        if (cells[column] == "").any():
            sheet.names(column)  # A gap matters after all, and this names its line.
    return owners, cells


def _read_wide(path: Path, clock: Clock) -> SpikeTrains:
    """One column of times for each cell. The shorter ones end in blanks or NaN."""
    if not (layout := _wide_layout(path)):
        raise RetinaError(f"{path} {NO_HEADER}")
    places = {name: place for place, name in enumerate(layout.header) if name}
    if len(places) < sum(map(bool, layout.header)):
        raise RetinaError(f"{path} has two columns of one name. Give each cell its own.")
    unnamed = {f"column {n + 1}": n for n, name in enumerate(layout.header) if not name}
    columns = places | unnamed
    sheet = read_columns(layout, columns, columns, skip_totals=True)
    spikes = SpikeTrains({}, notes=_totals_note(sheet))
    for header in columns:
        times = sheet.numbers(header, gaps=True)
        times = times[~np.isnan(times)]
        steps = np.diff(times)
        if len(times) == len(sheet) > 2 and times[0] in (0, 1) and (steps == 1).all():
            spikes.notes.append(f"Left out {header} of {path}, which only numbers the rows.")
        elif header in unnamed:
            if len(times):
                raise RetinaError(f"{path}: {header} has numbers but no name. Give it one.")
        # Counts, or the cell column of a long table, must not pass for times.
        elif (steps < 0).any() or (steps == 0).sum() > len(steps) / 10:
            raise RetinaError(f"{path}: the numbers under {header} do not rise. It {NO_HEADER}")
        else:
            name, stated = _name_and_unit(header)
            if name in spikes.times:
                raise RetinaError(f"{path} has two columns for the cell {name}. Keep one.")
            spikes.times[name] = clock.seconds(times, path, stated) if len(times) else times
    if len(spikes.times) > 1:
        spikes.notes.append(f"Read each column of {path} as the spike times of one cell.")
    return spikes


def _wide_layout(path: Path) -> Layout | None:
    with reading(path, "UTF-8 CSV"):
        return find_header(path, first_lines(path), _names_columns_of_numbers)


def _names_columns_of_numbers(layout: Layout) -> bool:
    header = [name for name in layout.header if name]
    row = [text for row in layout.sample for text in row if text not in NO_NUMBER]
    if not (header and row and all(NUMBER.fullmatch(text) for text in row)):
        return False
    if any(plain(name) in names for name in header for names in NAME_HEADERS.values()):
        return False
    if all(name.isdigit() for name in header):  # Names, if the numbers below are of another kind.
        return len(header) > 1 and not any(text.isdigit() for text in row)
    return not any(NUMBER.fullmatch(name) for name in header)


def _name_and_unit(header: str) -> tuple[str, str | None]:
    """'ch12 (ms)' is the cell ch12, in ms."""
    found = re.fullmatch(r"(.+?)(?:\s*[(\[](\w+)[)\]]|_([^\W_]+))", header)
    unit = UNIT_WORDS.get(plain(found[2] or found[3])) if found else None
    return (found[1], unit) if found and unit else (header, None)


def _single_row(path: Path) -> np.ndarray | None:
    """Times on one line, as MATLAB saves a row vector."""
    with reading(path, "UTF-8 text"):
        lines = [line.strip() for line in first_lines(path) if not is_blank(line)]
        if len(lines) != 1 or re.fullmatch(r"\d+,\d+", lines[0]):  # That is a decimal comma.
            return None
        fields = re.split(r"\s*[,;]\s+|[\s;]+" if re.search(r"[\s;]", lines[0]) else ",", lines[0])
        fields = [field for field in fields if field]
        if len(fields) < 2 or not all(NUMBER.fullmatch(field) for field in fields):
            return None
        return np.array(fields, float)


def _totals_note(sheet: Sheet) -> list[str]:
    if not sheet.totals:
        return []
    rows = "1 row" if len(sheet.totals) == 1 else f"{len(sheet.totals)} rows"
    return [f"Left out {rows} of totals in {sheet.path}."]
