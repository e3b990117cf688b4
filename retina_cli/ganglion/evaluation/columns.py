"""The keys of cell models' records, for tables. Importing this is instant."""

from retina_cli.core.reporting.columns import HIGHER, LOWER, Columns, Score

VALIDATION_R = Score("val_r", better=HIGHER, main=True)

COLUMNS = Columns(
    scores=(
        Score("r", better=HIGHER, main=True),
        Score("r_change", better=HIGHER, style="percent"),
        Score("mae", "MAE", LOWER),
        Score("mae_zero", "MAE of zero"),
        Score("mae_change", "MAE change", LOWER, style="percent"),
        Score("feve", "FEVE", HIGHER),
        Score("bits_per_spike", better=HIGHER),
        Score("r2", "R2", HIGHER),
        Score("r_single", better=HIGHER),
        Score("oracle"),
        VALIDATION_R,
    ),
    conditions=("cell", "sigma"),
    quiet=("units", "train_minutes", "frames"),
    remarks=("silent_cells",),
    hidden=("synthetic", "cells"),
)
