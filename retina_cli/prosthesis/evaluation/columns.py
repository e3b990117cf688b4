"""The keys of encoders' records, for tables. Importing this is instant."""

from retina_cli.core.reporting.columns import HIGHER, LOWER, Columns, Score

VALIDATION_MSE = Score("val_mse", "val MSE", LOWER, main=True)

SHAPES = ("orientation", "area", "elongation")

COLUMNS = Columns(
    scores=(
        Score("mae", "MAE", LOWER),
        Score("mse", "MSE", LOWER, main=True),
        Score("mse_change", "MSE change", LOWER, style="percent"),
        Score("ssim", "SSIM", HIGHER),
        Score("psnr", "PSNR", HIGHER),
        Score("acc", better=HIGHER),
        Score("stray", "stray light"),
        Score("current", "total current"),
        Score("logmar", "logMAR", LOWER, main=True),
        Score("pitch_logmar", "pitch logMAR"),
        *(Score(f"{name}_r2", f"{name} R²") for name in SHAPES),
        Score("orientation_error", "orientation error (°)"),
        Score("area_error"),
        Score("elongation_error"),
        Score("rating_error"),
        Score("interval_change", style="percent"),
        VALIDATION_MSE,
    ),
    conditions=("patient", "field_deg", "resolution", "fault", "level", "rated"),
    in_digest=("patient", "field_deg", "resolution"),
    quiet=("targets",),
)
