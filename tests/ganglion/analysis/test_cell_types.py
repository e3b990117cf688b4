"""Known types are recovered, and none is invented."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_types import Kind, made_up_fields
from support import records, refusal, retina

from retina_cli import Recording, synthesize
from retina_cli.ganglion.analysis.cell_types import cell_types

EIGHT = [
    Kind(peak_ms=peak_ms, sigma=sigma, rebound=rebound)
    for peak_ms in (55, 95)
    for sigma in (1.5, 3.5)
    for rebound in (0.15, 0.9)
]


def types_of(kinds, shape=(2, 2), **options):
    return cell_types(made_up_fields(kinds, shape=shape, **options))


def assert_recovered(kinds, types):
    assert len(set(zip(kinds, types, strict=True))) == len(set(kinds)) == len(set(types))


@pytest.mark.parametrize("count", [1, 2, 3, 5, 12, 50, 300])
@pytest.mark.parametrize("options", [{}, {"scatter": 0.01}, {"noise": 0.07}, {"rate": 8}])
def test_one_population_is_one_type(count, options):
    assert types_of([Kind()] * count, seed=count, **options) == ["OFF 1"] * count


def test_an_even_spread_of_latencies_is_one_type():
    kinds = [Kind(peak_ms=peak_ms) for peak_ms in np.linspace(60, 90, 200)]
    assert set(types_of(kinds, scatter=0.01, noise=0.01)) == {"OFF 1"}


@pytest.mark.parametrize("count", [4, 25])
@pytest.mark.parametrize(
    "kinds",
    [
        [Kind(peak_ms=60), Kind(peak_ms=100)],
        [Kind(sigma=2), Kind(sigma=4.5)],
        [Kind(rebound=0.2), Kind(rebound=0.8)],
        [Kind(threshold=0), Kind(threshold=1.8)],
        [Kind(colours=(1, 0.8)), Kind(colours=(1, -0.5))],
        [Kind("ON-OFF", peak_ms=60), Kind("ON-OFF", peak_ms=110)],
        EIGHT,
    ],
)
def test_types_are_recovered(kinds, count):
    assert_recovered(kinds * count, types_of(kinds * count, scatter=0.05))


def test_a_rare_type_is_found_among_thousands_of_cells():
    kinds = [Kind()] * 2000 + [Kind(peak_ms=130)] * 970 + [Kind(sigma=6, rebound=0)] * 30
    assert_recovered(kinds, types_of(kinds, scatter=0.05))


@pytest.mark.parametrize("shape", [(2, 2), (1, 5), (1, 1)])
def test_types_are_named_by_polarity_from_the_fastest(shape):
    kinds = [Kind(peak_ms=160), Kind("ON"), Kind(None), Kind(peak_ms=45), Kind("ON-OFF"), Kind()]
    kinds[-1] = Kind(peak_ms=85)
    assert types_of(kinds * 6, shape) == ["OFF 3", "ON 1", None, "OFF 1", "ON-OFF 1", "OFF 2"] * 6


def test_neither_the_unit_of_responses_nor_the_order_of_cells_matters():
    fields = made_up_fields(EIGHT * 5, shape=(2, 2))
    expected, random = cell_types(fields), np.random.default_rng(0)
    for cell in fields.cells:
        gain = 10 ** random.uniform(-6, 6)
        cell.field.nonlinearity = gain * (cell.field.nonlinearity + random.uniform(-50, 50))
    assert cell_types(replace(fields, cells=fields.cells[::-1])) == expected[::-1]


def test_copies_a_single_lag_and_unknown_nonlinearities():
    fields = made_up_fields([Kind()], shape=(1, 1))
    (cell,) = fields.cells
    cell.field.time_course, cell.field.nonlinearity[:3] = np.array([-1.0]), np.nan
    assert cell_types(replace(fields, cells=[cell] * 9, lags_ms=np.zeros(1))) == ["OFF 1"] * 9


def test_the_command_finds_the_types_of_a_synthetic_retina():
    store = synthesize(cells=15, frames=6000, height=24, width=24, scene="noise")
    types = [cell["type"] for cell in records("fields --types", store)]
    assert_recovered(Recording(store).array("true_types").tolist(), types)
    retina("fields --types -o fields.npz", store)
    assert np.load("fields.npz")["type"].tolist() == types
    assert "--force" in refusal("fields -o fields.npz", store)
