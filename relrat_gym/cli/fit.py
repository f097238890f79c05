"""`relrat fit`: estimate the items' utilities and the raters' rationalities from comparisons."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._fitting import fit_or_load
from relrat_gym.cli._outputs import NPZ_SUFFIXES, PLOT_SUFFIXES, Output, check_outputs, report_saved_files
from relrat_gym.cli._parsing import parse_covariates

if TYPE_CHECKING:
    from relrat_gym.ranking.result import Fit

# The files that --csv writes. The start of the header identifies an earlier output, which may be replaced.
HEADER_PREFIX_BY_FILE_NAME = {
    "items.csv": "item,utility,se,",
    "raters.csv": "rater,rationality,se,",
    "effects.csv": "effect,estimate,se,",
    "boards.csv": "category,item,utility,se,",
}


def run_command(
    *,
    files: options.Files = None,
    example: options.Example = None,
    schema_options: options.SchemaOptions,
    rationality: Annotated[
        str, Option(help="estimated, fixed, or a file with the columns rater and rationality.")
    ] = "estimated",
    model: Annotated[
        Literal["bradley-terry", "thurstone"], Option(help="The logistic or the probit link.")
    ] = "bradley-terry",
    ties: Annotated[
        Literal["half", "cumulative"], Option(help="Count a tie as half a win, or learn a threshold.")
    ] = "half",
    position_bias: Annotated[
        bool | None,
        Option(help="Model a bias towards one side. By default, if one is detected.", show_default=False),
    ] = None,
    covariates: options.Covariates = None,
    item_attributes: Annotated[Path | None, Option(help="A file with a row for each item.")] = None,
    rater_attributes: Annotated[Path | None, Option(help="A file with a row for each rater.")] = None,
    terms: Annotated[
        list[str] | None, Option("--term", help="A model term, such as price, brand=x or price:region=north.")
    ] = None,
    item_effects: Annotated[bool, Option(help="Fit an effect for each item, besides the terms.")] = True,
    prior: Annotated[bool, Option(help="--no-prior is maximum likelihood, for fixed or known β.")] = True,
    reference: Annotated[str | None, Option(help="An item whose utility is 0.")] = None,
    trusted_raters: options.TrustedRaters = None,
    scale: Annotated[Literal["log-odds", "elo"], Option(help="The unit of the utilities.")] = "log-odds",
    category_column: Annotated[
        str | None, Option("--by", metavar="COLUMN", help="Add a leaderboard for each value of this column.")
    ] = None,
    max_rows: options.MaxRows = 25,
    as_json: options.AsJson = False,
    csv_directory: Annotated[
        Path | None, Option("--csv", metavar="DIRECTORY", help="Write items.csv, raters.csv and so on.")
    ] = None,
    report_path: Annotated[Path | None, Option("--report", help="Write a self-contained HTML page.")] = None,
    plot_path: Annotated[
        Path | None, Option("--plot", help="Plot the ranking, as .png, .svg or .pdf.")
    ] = None,
    save_path: Annotated[Path | None, Option("--save", help="Save the fit, as .npz.")] = None,
) -> None:
    """Rank the items in files of comparisons or rankings, and estimate each rater's rationality."""
    rationality_path = None if rationality in ("estimated", "fixed") else Path(rationality)
    csv_paths = [csv_directory / name for name in HEADER_PREFIX_BY_FILE_NAME] if csv_directory else []
    check_outputs(
        [*(files or []), item_attributes, rater_attributes, rationality_path],
        Output(report_path, (".html", ".htm")),
        Output(plot_path, PLOT_SUFFIXES),
        Output(save_path, NPZ_SUFFIXES, "fit"),
        *(Output(path, [".csv"]) for path in csv_paths),
    )
    for path in csv_paths:
        if path.exists() and not _is_previous_output(path):
            raise ValueError(f"{path} is not the output of a fit; choose another directory for --csv")

    result = fit_or_load(
        files,
        example,
        schema_options,
        rationality=_read_rationalities(rationality_path) if rationality_path else rationality,
        model=model,
        ties=ties,
        position_bias=position_bias,
        covariates=parse_covariates(covariates),
        item_attributes=item_attributes,
        rater_attributes=rater_attributes,
        terms=terms or None,
        item_effects=item_effects,
        prior=prior,
        reference=reference,
        trusted=trusted_raters or None,
        scale=scale,
        by=category_column,
    )

    # Files are written first, since printing to a closed pipe ends the process.
    if csv_directory:
        _write_tables(result, csv_directory)
    if report_path:
        source_name = ", ".join(file.name for file in files) if files else f"the {example} example"
        result.report(report_path, f"Ranking of {source_name}")
    if plot_path:
        result.plot(plot_path, max_rows)
    if save_path:
        result.save(save_path)
    report_saved_files(report_path, plot_path, save_path)
    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        from relrat_gym.ranking.report.terminal import print_fit

        print_fit(result, max_rows)


def _write_tables(result: "Fit", directory: Path) -> None:
    """Write each non-empty table of `result` to `directory`, and delete a stale file of an empty one."""
    import polars as pl

    from relrat_gym.tables.writers import write_csv

    leaderboards = [
        category_fit.items.select(pl.lit(category).alias("category"), pl.all())
        for category, category_fit in result.boards.items()
    ]
    table_by_file_name = {
        "items.csv": result.items,
        "raters.csv": result.raters,
        "effects.csv": result.effects,
        "boards.csv": pl.concat(leaderboards or [pl.DataFrame()]),
    }
    for file_name, table in table_by_file_name.items():
        path = directory / file_name
        if len(table):
            write_csv(table, path)
            report_saved_files(path)
        elif _is_previous_output(path):
            path.unlink()


def _is_previous_output(path: Path) -> bool:
    """Return whether `path` is a file whose header shows that --csv wrote it."""
    if not path.is_file():
        return False
    header_prefix = HEADER_PREFIX_BY_FILE_NAME[path.name]
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(header_prefix)) == header_prefix


def _read_rationalities(path: Path) -> dict[str, float]:
    """Return each rater's β from the columns rater and rationality of the table at `path`."""
    from relrat_gym.ranking.model.attributes import parse_numeric_column
    from relrat_gym.tables.comparisons import read_attributes

    if not path.is_file():
        raise ValueError(f"--rationality must be estimated, fixed or a file, not {str(path)!r}")
    columns = {name.casefold(): cells for name, cells in read_attributes(path, "rater").items()}
    if "rationality" not in columns:
        raise ValueError(f"{path} has no column named rationality")
    return parse_numeric_column(columns["rationality"], f"{path}: rationality of rater")
