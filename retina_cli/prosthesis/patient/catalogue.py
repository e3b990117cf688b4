"""pulse2percept's retinal implants by name, each with the phosphene model that suits it."""

import re
from typing import NamedTuple


class Product(NamedTuple):
    maker: str
    """The class in `pulse2percept.implants.retina`."""
    model: str = "axon-map"
    rho_um: float | None = None
    pixel_um: int | None = None
    """Chooses among the sizes of a family."""
    returns: tuple[str, ...] = ()
    """Return electrodes, which take the current back and are never driven."""


def _beneath(maker: str, pitch_um: int, family: bool = False) -> Product:
    """An array under the retina reaches no passing axons, so its phosphenes are round. Half a
    pitch is the width at which neighbours just merge."""
    return Product(maker, "scoreboard", pitch_um / 2, pitch_um if family else None)


CATALOGUE = {
    "ArgusI": Product("ArgusI"),
    "ArgusII": Product("ArgusII"),
    "IMIE": Product("IMIE"),
    "AlphaIMS": _beneath("AlphaIMS", 72),
    "AlphaAMS": _beneath("AlphaAMS", 70),
    "PRIMA": _beneath("PRIMAPivotal", 100),
    "Lorach2015Array": _beneath("Lorach2015Array", 75),
    **{f"Ho2019FlatArray-{um}": _beneath("Ho2019FlatArray", um, True) for um in (55, 40)},
    **{f"Huang2021Array-{um}": _beneath("Huang2021Array", um, True) for um in (55, 40, 30, 20)},
    "Suprachoroidal24": _beneath("Suprachoroidal24", 850)._replace(returns=("R1", "R2")),
    "Suprachoroidal44": _beneath("Suprachoroidal44", 1320)._replace(returns=("R1", "R2")),
}
OTHER_NAMES = {
    "PRIMAPivotal": "PRIMA",
    "PRIMA75": "Lorach2015Array",
    "PRIMA55": "Ho2019FlatArray-55",
    "PRIMA40": "Ho2019FlatArray-40",
}


def usual_name(typed: str) -> str | None:
    """The name of a product, or "grid", in any letter case and with any punctuation."""
    names = {name: name for name in ("grid", *CATALOGUE)} | OTHER_NAMES
    return {_plain(name): usual for name, usual in names.items()}.get(_plain(typed))


def _plain(name: str) -> str:
    return re.sub(r"[ _()-]", "", name.lower())
