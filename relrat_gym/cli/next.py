"""`relrat next`: choose the next comparisons by active sampling."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._fitting import fit_or_load
from relrat_gym.cli._outputs import Output, check_outputs, report_saved_files


def run_command(
    *,
    files: options.Files = None,
    example: options.Example = None,
    schema_options: options.SchemaOptions,
    items_path: Annotated[
        Path | None, Option("--items", help="A list of items, to start from or to add.")
    ] = None,
    raters_path: Annotated[
        Path | None, Option("--raters", help="A list of raters, if there are no comparisons yet.")
    ] = None,
    question_count: Annotated[int, Option("--count", "-n", min=1, help="Number of questions.")] = 20,
    max_per_rater: Annotated[
        int | None,
        Option("--most-per-rater", min=1, help="Maximum for one rater; by default a fifth of the questions."),
    ] = None,
    within_groups: Annotated[
        bool, Option("--within-groups", help="Do not link items that no comparisons connect yet.")
    ] = False,
    as_json: options.AsJson = False,
    output_path: Annotated[
        Path | None, Option("--out", help="Write a new CSV file with an outcome column to fill in.")
    ] = None,
) -> None:
    """Choose which pairs to ask next, and of whom, by expected information gain."""
    import polars as pl

    from relrat_gym import first_questions
    from relrat_gym.reports.terminal import print_table
    from relrat_gym.tables.writers import write_csv

    if output_path and output_path.exists():
        raise ValueError(f"{output_path} exists and may hold answers; choose a new name")
    check_outputs([], Output(output_path, [".csv"]))
    if items_path and not (files or example):
        questions = first_questions(items_path, question_count, raters_path or (), max_per_rater)
    elif raters_path:
        raise ValueError("--raters goes with --items alone; once there are votes, their raters are asked")
    else:
        result = fit_or_load(files, example, schema_options)
        questions = result.next(question_count, max_per_rater, within_groups, items_path or ())

    if output_path:
        write_csv(questions.drop("bits").with_columns(outcome=pl.lit(None, pl.String)), output_path)
        report_saved_files(output_path)
    if as_json:
        print(json.dumps(questions.to_dicts(), indent=1))
    else:
        rows = [[*cells, f"{bits:.2g}"] for *cells, bits in questions.rows()]
        print_table("Ask next", questions.columns, rows)
