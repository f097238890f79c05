"""The population distribution of raters: a mixture of the `RaterClass` classes over `RATIONALITY_GRID`."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG, PriorConfig
from relrat_gym.preferences.model.grid import CLASS_INDICATORS, RATIONALITY_GRID, RaterClass, RaterGrid

# The bounds of `Population.parameters` within which the grid covers and resolves the population.
PARAMETER_BOUNDS = [(-1.5, 1.5), (-3, 1), (-15, 6), (-15, 6), (-15, 6)]

# log |β| at each grid point. The guesser's value is an arbitrary 0: its class has only one point.
_LOG_ABS_RATIONALITIES = np.log(
    np.abs(RATIONALITY_GRID.rationality) + (RATIONALITY_GRID.rater_class == RaterClass.GUESSER)
)


def _compute_prior_log_odds(prior_config: PriorConfig) -> np.ndarray:
    """Return `Population.log_odds` at the mean of the Dirichlet prior in `prior_config`."""
    concentrations = np.array(prior_config.class_concentrations)
    return np.log(concentrations[1:] / concentrations[0])


@dataclass(frozen=True, eq=False)
class Population:
    """The distribution from which raters are drawn.

    Attributes:
        location: The location of Student's t distribution for typical raters' log β. Outliers' log |β| is
            normal, with this mean and a standard deviation of 1.
        scale: The scale of that t distribution.
        log_odds: The log-odds of a guessing, a contrary and an eccentric rater against a typical one.
        random_effect_variance: The variance ρ² of a typical or contrary rater's random effects.
        allows_outliers: If False, contrary and eccentric raters have probability 0.
        prior_config: The hyperparameters.
    """

    location: float = 0.0
    scale: float = DEFAULT_PRIOR_CONFIG.log_rationality_scale
    log_odds: np.ndarray = field(default_factory=lambda: _compute_prior_log_odds(DEFAULT_PRIOR_CONFIG))
    random_effect_variance: float = 0.0
    allows_outliers: bool = True
    prior_config: PriorConfig = DEFAULT_PRIOR_CONFIG

    @classmethod
    def from_prior(
        cls, prior_config: PriorConfig, random_effect_variance: float = 0.0, allows_outliers: bool = True
    ) -> "Population":
        """Return the population that `prior_config` expects. The other arguments set those attributes."""
        return cls(
            scale=prior_config.log_rationality_scale,
            log_odds=_compute_prior_log_odds(prior_config),
            random_effect_variance=random_effect_variance,
            allows_outliers=allows_outliers,
            prior_config=prior_config,
        )

    @property
    def parameters(self) -> np.ndarray:
        """The vector that is optimized: `location`, log `scale` and the three `log_odds`."""
        return np.array([self.location, np.log(self.scale), *self.log_odds])

    def with_parameters(self, parameters: np.ndarray) -> "Population":
        """Return a copy that has the given `parameters` vector."""
        return replace(self, location=parameters[0], scale=np.exp(parameters[1]), log_odds=parameters[2:])

    def reset_parameters(self) -> "Population":
        """Return a copy whose `parameters` are those that `prior_config` expects."""
        return self.from_prior(self.prior_config, self.random_effect_variance, self.allows_outliers)

    def to_diffuse(self) -> "Population":
        """Return a heterogeneous copy, in which a rater's posterior depends little on the other raters."""
        config = self.prior_config
        return replace(self, scale=config.diffuse_scale, log_odds=np.log(config.diffuse_class_odds))

    def compute_random_effect_variances(self, grid: RaterGrid, utility_variance: float) -> np.ndarray:
        """Return the variance of a rater's random effects at each point of `grid`.

        An eccentric rater has a multiple of the common standard deviation, plus the variance
        `utility_variance` of the shared utilities.
        """
        variance_ratio = self.prior_config.eccentric_std_ratio**2
        eccentric_variance = variance_ratio * self.random_effect_variance + utility_variance
        is_eccentric = grid.rater_class == RaterClass.ECCENTRIC
        return np.where(is_eccentric, eccentric_variance, self.random_effect_variance)

    @cached_property
    def grid_probabilities(self) -> np.ndarray:
        """The probability of each point of `RATIONALITY_GRID`."""
        probabilities, _ = self.compute_probabilities_and_jacobian()
        return probabilities

    def compute_probabilities_and_jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `grid_probabilities`, and the Jacobian of their logs, shape (n_parameters, n_points)."""
        dof = self.prior_config.log_rationality_dof
        classes = RATIONALITY_GRID.rater_class
        is_typical = classes == RaterClass.TYPICAL

        # The distribution within each class.
        deviation = _LOG_ABS_RATIONALITIES - self.location
        student_base = 1 + (deviation / self.scale) ** 2 / dof
        density = np.where(is_typical, student_base ** (-(dof + 1) / 2), np.exp(-(deviation**2) / 2))
        density /= (CLASS_INDICATORS @ density)[classes]

        # Its derivatives in the location and the log scale. Normalization subtracts each class's mean.
        location_score = np.where(is_typical, (dof + 1) / dof / self.scale**2 / student_base, 1) * deviation
        density_jacobian = np.array([location_score, is_typical * location_score * deviation])
        density_jacobian -= (density_jacobian * density) @ CLASS_INDICATORS.T @ CLASS_INDICATORS

        class_probabilities = np.exp([0, *self.log_odds]) * [1, 1, self.allows_outliers, self.allows_outliers]
        class_probabilities /= class_probabilities.sum()
        class_jacobian = (CLASS_INDICATORS - class_probabilities[:, None])[1:]
        return class_probabilities[classes] * density, np.vstack([density_jacobian, class_jacobian])

    def compute_log_hyperprior(self) -> tuple[float, np.ndarray]:
        """Return the log prior density of `parameters`, up to a constant, and its gradient.

        The location is standard normal, the scale is log-normal, and the class probabilities are Dirichlet.
        """
        config = self.prior_config
        concentrations = np.array(config.class_concentrations)
        log_odds = np.array([0, *self.log_odds])
        log_probabilities = log_odds - np.logaddexp.reduce(log_odds)
        log_scale_ratio = np.log(self.scale / config.log_rationality_scale)
        penalty = (self.location**2 + (log_scale_ratio / config.log_scale_std) ** 2) / 2
        odds_gradient = (concentrations - concentrations.sum() * np.exp(log_probabilities))[1:]
        gradient = np.array([-self.location, -log_scale_ratio / config.log_scale_std**2, *odds_gradient])
        return concentrations @ log_probabilities - penalty, gradient
