"""The university rankings of Cattelan (2012), beside reference fits made in R."""

from benchmarks.trials import RESULTS_DIRECTORY, check_real_data
from relrat_gym.reports.terminal import print_table
from tests.support.universities import STRUCTURED, WORTHS, compute_max_error, fit_structured, fit_worths


def run_benchmark(quick):
    """Print each fit's largest difference from R. Return no tables: the docs state only a bound."""
    rows = []
    for (model, ties), reference in WORTHS.items():
        result = fit_worths(model, ties)
        rows.append([f"{model}, {ties} ties", f"{compute_max_error(result, reference):.5f}"])
    result.plot(RESULTS_DIRECTORY / "universities.png")
    if check_real_data():
        rows.append(["structured", f"{compute_max_error(fit_structured(), STRUCTURED):.5f}"])
    print_table(
        "Estimates, standard errors and quasi standard errors", ["Fit", "Largest difference from R"], rows
    )
    return []
