"""Neurodata Without Borders: units, and the stimuli that were shown."""

from retina_cli.ganglion.importing.formats.nwb.movies import external_files, open_movie
from retina_cli.ganglion.importing.formats.nwb.series import open_series
from retina_cli.ganglion.importing.formats.nwb.times import read_times
from retina_cli.ganglion.importing.formats.nwb.units import read_spikes

__all__ = ["external_files", "open_movie", "open_series", "read_spikes", "read_times"]
