"""`relrat audit`: find the wrong labels and the unreliable raters in a preference data set."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._outputs import Output, check_outputs, report_saved_files
from relrat_gym.cli._parsing import parse_covariates

if TYPE_CHECKING:
    import polars as pl

PROBABILITY_THRESHOLD = 0.9
SUMMARY_TEMPLATE = (
    "{labels:,} labels on {pairs:,} pairs. The consensus is over {threshold:.0%} sure on {sure_pairs:,} "
    "pairs.\nAbout {expected_wrong:,.0f} labels are wrong, and {surely_wrong:,} are over {threshold:.0%} "
    "likely to be."
)


def run_command(
    *,
    file: Annotated[
        Path, Argument(help="A table with one label of one pair in each row.", show_default=False)
    ],
    output_path: Annotated[
        Path | None, Option("--out", help="Write the rows with their results, as .parquet, .jsonl or .csv.")
    ] = None,
    trl_path: Annotated[
        Path | None,
        Option("--trl", help="Write prompt, chosen and rejected for each pair, as .parquet or .jsonl."),
    ] = None,
    min_probability: Annotated[
        float,
        Option(min=0.5, max=0.999, help="For --trl: omit pairs whose consensus probability is at most this."),
    ] = 0.5,
    schema_options: options.SchemaOptions,
    covariates: options.Covariates = None,
    trusted_raters: options.TrustedRaters = None,
    max_rows: options.MaxRows = 25,
    as_json: options.AsJson = False,
) -> None:
    """Find each pair's consensus, the labels that are probably wrong, and the flagged raters."""
    from relrat_gym import audit
    from relrat_gym.ranking.report import conclusion, formatting, terminal
    from relrat_gym.reports.terminal import escape_unprintable
    from relrat_gym.tables.writers import NESTED_FORMATS

    check_outputs([file], Output(output_path, (*NESTED_FORMATS, ".csv")), Output(trl_path, NESTED_FORMATS))
    result = audit(
        file,
        columns=schema_options.parse_columns(),
        meanings=schema_options.parse_meanings(),
        covariates=parse_covariates(covariates),
        trusted=trusted_raters,
    )
    if output_path:
        result.write_rows(output_path)
    if trl_path:
        result.write_preferences(trl_path, min_probability)
    report_saved_files(output_path, trl_path)

    summary = _summarize_labels(result.labels)
    raters = result.fit.raters
    if as_json:
        print(json.dumps(summary | {"raters": raters.to_dicts(), "problems": result.problems}, indent=1))
        return
    print(SUMMARY_TEMPLATE.format(threshold=PROBABILITY_THRESHOLD, **summary))
    print(escape_unprintable(conclusion.describe_flagged_raters(result.fit)))
    terminal.print_raters(result.fit, raters.filter(formatting.get_flagged_mask(raters)), max_rows)
    terminal.print_notes(result.problems)


def _summarize_labels(labels: "pl.DataFrame") -> dict[str, float]:
    """Return the counts in `SUMMARY_TEMPLATE` for `labels`, an audit's table with one row per label."""
    error_probabilities = labels["wrong_probability"].drop_nulls().to_numpy()
    consensus_probabilities = labels.unique("pair")["consensus_probability"].to_numpy()
    return {
        "labels": len(labels),
        "pairs": len(consensus_probabilities),
        "sure_pairs": int((consensus_probabilities > PROBABILITY_THRESHOLD).sum()),
        "expected_wrong": float(error_probabilities.sum()),
        "surely_wrong": int((error_probabilities > PROBABILITY_THRESHOLD).sum()),
    }
