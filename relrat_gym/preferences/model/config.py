"""The hyperparameters of the model's priors."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PriorConfig:
    """Hyperparameters. Unlike the fields of `SolverConfig`, each one changes the model that is fitted.

    The defaults expect nearly all raters to be typical and similar, so the fit stays close to the
    homogeneous Bradley–Terry model unless the data contradict it.

    Attributes:
        class_concentrations: The Dirichlet prior on the fractions of typical, guessing, contrary and
            eccentric raters, in pseudo-counts of raters.
        log_rationality_scale: The prior median of `Population.scale`, the scale of typical raters' log β.
        log_scale_std: The standard deviation of the normal prior on log `Population.scale`.
        log_rationality_dof: The degrees of freedom of Student's t distribution for typical raters' log β.
            Heavy tails keep a single expert from being shrunk to the other raters.
        random_effect_ratio: The mean of the exponential prior on the standard deviation of the raters'
            random effects, divided by that of the utilities.
        eccentric_std_ratio: The factor on that standard deviation for an eccentric rater, whose random
            effects also have the variance of the utilities.
        max_bias_variance: The largest prior variance of a response bias, for a rater who does not guess.
        max_guesser_bias_variance: The same for a guesser, whose bias may determine every answer.
        diffuse_scale: `Population.scale` in the diffuse population, which is used for intervals.
        diffuse_class_odds: The odds of a guessing, a contrary and an eccentric rater against a typical one
            in the diffuse population.
        max_outlier_fraction: The fraction of the non-guessing raters up to which contrary and eccentric
            raters are always discounted. A larger minority may be a camp, which is averaged with the rest.
        camp_odds: The factor on the prior odds of a camp, for each outlier beyond that fraction and for each
            eccentric rater. Opposite tastes are common, and discounting one side claims an agreement that the
            population does not have.
        trainer_camp_odds: The same for reward weights. A reward often has too few weights for the answers to
            decide, and one contrary trainer in three must still be reversed.
        reversal_error_ratio: The standard deviation of the utilities that contrary raters share with the
            majority, over that of the utilities that they negate. For camps it is 1.
        weak_effect_std: The prior standard deviation of a term that is often absent, such as a response bias.
        max_weight_std: The largest learned standard deviation of normalized reward weights.
        misspecification_range: The bounds of the log-uniform prior on the error of a model's utility
            differences, as fractions of their root mean square.
        prompt_log_ratio_std: The standard deviation of the normal prior on the log of the ratio between the
            calibrated and the fitted variance of prompt effects.
    """

    class_concentrations: tuple[float, float, float, float] = (20.0, 0.3, 0.1, 0.1)
    log_rationality_scale: float = 0.3
    log_scale_std: float = 0.5
    log_rationality_dof: float = 4.0
    random_effect_ratio: float = 0.25
    eccentric_std_ratio: float = 2.0
    max_bias_variance: float = 1.0
    max_guesser_bias_variance: float = 100.0
    diffuse_scale: float = 1.0
    diffuse_class_odds: tuple[float, float, float] = (0.25, 0.02, 0.02)
    max_outlier_fraction: float = 0.3
    camp_odds: float = 20.0
    trainer_camp_odds: float = 0.05
    reversal_error_ratio: float = 0.1
    weak_effect_std: float = 0.3
    max_weight_std: float = 20.0
    misspecification_range: tuple[float, float] = (0.05, 0.7)
    prompt_log_ratio_std: float = 0.5


DEFAULT_PRIOR_CONFIG = PriorConfig()
