"""`Fit`, the result of `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym._utils.storage import StrPath, atomic_write
from relrat_gym.ranking.active_sampling import PosteriorSummary, select_questions
from relrat_gym.ranking.base import BaseFit
from relrat_gym.ranking.diagnostics.summary import Diagnostics
from relrat_gym.ranking.estimation.prediction import predict_scores
from relrat_gym.ranking.model.scales import ELO
from relrat_gym.ranking.serialization.fit import load_fit, save_fit
from relrat_gym.tables.comparisons import TableReader
from relrat_gym.tables.names import read_names
from relrat_gym.tables.schema_detection import RESPONSE_ROLES


@dataclass(frozen=True, eq=False, repr=False)
class Fit(BaseFit):
    """Utilities, rationalities and their uncertainty, as `fit` returns them.

    Tables are polars frames, and intervals are 95%. Where β is estimated, a difference between utilities is
    the log-odds that a randomly drawn rater prefers the higher item.

    Attributes:
        scale: The unit of the utilities and effects: "log-odds" or "elo".
        boards: A fit for each category, if `fit` was given `by`.
    """

    def predict(self, source: Any, columns: Mapping[str, str] | None = None) -> np.ndarray:
        """Predict answers from each rater's β, random effects and biases. An unseen rater gets their prior.

        Args:
            source: A file or frame of pairs, which needs no outcomes. If rankings were fitted with a
                covariate in the column `length`, it needs `length_a` and `length_b`.
            columns: Column names by role. By default, those that the fit was given.

        Returns:
            Each row's expected score for its first item, where a win is 1 and a tie ½.
        """
        has_prompts = bool(self.model.prompts)
        name_by_role = dict(self.columns if columns is None else columns)
        if not (has_prompts or name_by_role.keys() & RESPONSE_ROLES):
            name_by_role.pop("prompt", None)
        # A table of rankings has one column for a covariate, where a table of pairs needs two.
        covariates = {
            name: (f"{column_a}_a", f"{column_b}_b") if column_a == column_b else (column_a, column_b)
            for name, (column_a, column_b) in self.model.covariates.items()
        }
        reader = TableReader(source, name_by_role, outcomes=False)
        comparisons = reader.read_comparisons(
            prompts=has_prompts, covariates=covariates, known_items=self.model.items
        )
        return predict_scores(self.model, self.solution, comparisons)

    def next(
        self, count: int = 20, most_per_rater: int | None = None, within_groups: bool = False, items: Any = ()
    ) -> pl.DataFrame:
        """Select the questions with the largest expected information gain, and a rater for each.

        Args:
            count: The number of questions.
            most_per_rater: The maximum number for one rater. By default, a fifth of `count`.
            within_groups: Whether to exclude pairs of items that no chain of comparisons links.
            items: Names, or a file or frame of them. Those that are not in the fit are added as candidates.

        Returns:
            A frame of `rater`, `item_a`, `item_b` and the expected information gain, `bits`.
        """
        groups = self.groups if within_groups else np.zeros_like(self.groups)
        posterior = PosteriorSummary.from_solution(self.model, self.solution, groups)
        history = (
            self.diagnostics.estimation.comparisons if isinstance(self.diagnostics, Diagnostics) else None
        )
        return select_questions(
            posterior.with_items(read_names(items, "item")), history, count, most_per_rater
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable summary that `relrat fit --json` prints."""
        return {
            "camps": [camp.to_dict() for camp in self.camps],
            "items": self.items.to_dicts(),
            "raters": self.raters.to_dicts(),
            "effects": self.effects.to_dicts(),
            "model": self.model.link,
            "scale": self.scale,
            "rows": self.diagnostics.row_count,
            "converged": self.converged,
            "sweeps": self.solution.newton_steps,
            "validation": self.validation.to_dict() | {"raters_helped": self.validation.raters_helped},
            "problems": self.problems,
            "boards": {name: board.to_dict() for name, board in self.boards.items()},
        }

    def report(self, path: StrPath, title: str = "Ranking") -> None:
        """Write a self-contained HTML report with the heading `title` to `path`."""
        from relrat_gym.ranking.report.html import render_report  # imports matplotlib, which is slow

        check_polars_after_fork()
        with atomic_write(path) as file:
            file.write(render_report(self, title).encode())

    def plot(self, path: StrPath, top: int = 40) -> None:
        """Plot the `top` items with their intervals to `path`, which ends in .png, .svg or .pdf."""
        from relrat_gym.ranking.report.plots import plot_ranking  # imports matplotlib, which is slow

        check_polars_after_fork()
        plot_ranking(self.items, path, top, "Elo" if self.scale == ELO else "Utility")

    def save(self, path: StrPath) -> None:
        """Write the fit, without its comparisons, to `path` as an .npz file that `load` reads."""
        save_fit(path, self)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Return the fit that this or an earlier release saved at `path`."""
        return load_fit(path, cls)
