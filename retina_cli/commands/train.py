from pathlib import Path
from typing import Annotated

from typer import Option

from retina_cli.commands.options import (
    Device,
    Exact,
    Force,
    OptionalFolder,
    Scheduler,
    Seed,
    Targets,
    expand,
    expand_one,
    given,
)
from retina_cli.core.errors import UsageError


def run(
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Encoders: down, linear, nn, inn, cinn, e2e, solver, cinn-tuned. "
            "Cell models: ln, convnet, lstm, ltc, cfc, subunit.",
        ),
    ],
    data: Annotated[
        list[Path] | None,
        Option(
            help="Pairs or a recording, or - to read the path. Repeat it to fit sessions together. "
            "Default: the one in data/"
        ),
    ] = None,
    output: OptionalFolder = None,
    seed: Seed = 0,
    seeds: Annotated[
        int, Option(min=1, max=100_000, help="Train this many runs, with seeds from --seed on.")
    ] = 1,
    preset: Annotated[
        str, Option(metavar="quick|paper", help="Sized for a laptop, or as published.")
    ] = "quick",
    start_from: Annotated[
        Path | None, Option("--from", help="A run to start from: its core, or the cINN to tune.")
    ] = None,
    patient: Annotated[str | None, Option(help="Encoders: paper, or a TOML file.")] = None,
    resolution: Annotated[
        int | None, Option(help="Encoders: pixels along each side of the field.")
    ] = None,
    targets: Targets = None,
    exact: Exact = False,
    epochs: Annotated[int | None, Option(help="Passes over the data.")] = None,
    steps: Annotated[int | None, Option(help="Gradient steps.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this long.")] = None,
    batch_size: Annotated[int | None, Option(help="Items in a step.")] = None,
    lr: Annotated[float | None, Option(help="The learning rate.")] = None,
    head_lr: Annotated[
        float | None, Option(help="Cell models: the learning rate outside the core.")
    ] = None,
    loss: Annotated[
        str | None,
        Option(
            help="e2e, cinn-tuned: mse or legibility. Cell models: poisson, gaussian, mse or mae."
        ),
    ] = None,
    history: Annotated[
        int | None,
        Option(
            help="Cell models: frames in a window. Default: 40, or for ln and subunit "
            "from the data."
        ),
    ] = None,
    hidden: Annotated[int | None, Option(help="The width of the hidden layers or state.")] = None,
    latent: Annotated[
        int | None, Option(help="lstm, ltc, cfc: the width of the encoder's output.")
    ] = None,
    subsequences: Annotated[
        int | None, Option(help="lstm, ltc, cfc: M of the multi-scale variant.")
    ] = None,
    overlap: Annotated[
        int | None, Option(help="lstm, ltc, cfc: frames that subsequences share.")
    ] = None,
    blocks: Annotated[int | None, Option(help="inn, cinn, e2e: how many blocks.")] = None,
    direction: Annotated[
        str | None, Option(help="inn: percept-to-stimulus or stimulus-to-percept.")
    ] = None,
    train_minutes: Annotated[
        float | None, Option(help="Cell models: use only this much of the recording.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any other option of the model."),
    ] = None,
    scheduler: Scheduler = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Train a model into runs/NAME, or resume it.

    \b
    Example:
      retina train --model cinn
      retina train --model cfc --seeds 5 --loss mse
      retina train --model subunit --data monday.zarr --data tuesday.zarr
    """
    from retina_cli.tasks import task_of

    task_of(model)  # A slip in the name is answered before the slow imports.
    from retina_cli.options import TrainingOptions
    from retina_cli.studies.training import train_seeds

    flags = given(
        model=model,
        preset=preset,
        seed=seed,
        data=data and expand(data),
        start_from=start_from and expand_one(start_from),
        patient=patient,
        resolution=resolution,
        targets=targets,
        exact=exact,
        epochs=epochs,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
        lr=lr,
        head_lr=head_lr,
        loss=loss,
        history=history,
        hidden=hidden,
        latent=latent,
        subsequences=subsequences,
        overlap=overlap,
        blocks=blocks,
        direction=direction,
        train_minutes=train_minutes,
    )
    options = TrainingOptions.from_names(flags, *map(_setting, settings or ()))
    for path in train_seeds(
        options, output, seeds, scheduler=scheduler, force=force, device=device
    ):
        print(path, flush=True)


def _setting(text: str) -> dict[str, str | None]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set {text} must be KEY=VALUE, for an option of the model.")
    return {key.replace("-", "_"): None if value.lower() == "none" else value}
