"""The keys of encoders' records, for tables. Importing this is instant."""

from retina_cli.core.reporting.columns import HIGHER, LOWER, Columns, Score

VALIDATION_MSE = Score("val_mse", "val MSE", LOWER, main=True)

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
        VALIDATION_MSE,
    ),
    conditions=("patient", "field_deg", "resolution", "fault", "level"),
    in_digest=("patient", "field_deg", "resolution"),
    quiet=("targets",),
)
