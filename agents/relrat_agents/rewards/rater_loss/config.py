"""The tuned values of `RaterLoss`."""

from dataclasses import dataclass

from relrat_gym._utils.schedule import GeometricSchedule

_REFIT_SCHEDULE = GeometricSchedule(growth_factor=1.3, min_count=128)


@dataclass(frozen=True, kw_only=True)
class RaterLossConfig:
    """Settings for the fit of β and for the weights in the loss.

    Attributes:
        refit_schedule: When β is refitted, in scored pairs. The first scores are mostly noise, and geometric
            growth keeps the cost of all fits linear.
        max_epoch_count: The number of epochs after which β is final even if the raters do not clearly differ.
            On a small training set, the model of the first epoch is too poor to show that they do.
        first_block_size: The number of pairs in the first block, which is enough to estimate its quality.
        block_growth_factor: The ratio of the sizes of consecutive blocks. A model changes ever more slowly.
        iterations_per_block: The EM iterations after each block enters the fit of the factor model.
        held_out_log_odds: The prior log-odds that a block is not memorized. At 2, a block has half of its
            weight when its memorization is two standard errors above 0.
        burn_in_fraction: The fraction of the held-out pairs over which their weight as evidence rises from
            0 to 1. The error of an early model is large, and correlates with the raters' random effects.
        homogeneity_log_odds: The prior log-odds that the raters have one β. They are high because a model
            that happens to favour one of two equal camps gives a log Bayes factor above 10 in about one
            run in twenty. That of a real difference in β grows with the number of pairs.
        max_contrary_fraction: The largest fraction of the raters who do not guess that the loss reverses
            without a reference rater. It admits two of five, and excludes a tie.
        activity_design_effect: The design effect of the rater of a randomly drawn pair. Scores do not
            identify it. At 2, equal raters lose under 10% of their effective sample size if one of eleven
            gives 90% of the labels.
        recent_fraction: The fraction of the scored pairs on which the agreement weights are measured. It is
            less than the growth between refits, so those pairs were all trained with the same weights.
        min_recent_count: The smallest number of those pairs, at which a few raters have dozens each.
        agreement_pseudo_count: The number of pairs at the mean agreement that are added to each rater's, so
            that a rater with few pairs has a typical weight.
        agreement_exponent: The power of a below-typical agreement in a rater's weight. Memorization is
            concave in the weight, so a linear weight leaves a guesser at a positive fixed point.
        distinct_pair_coefficient: A rater's number of distinct pairs over the square root of their number of
            scores, in the vote on the sign. It is √(2m / e) for rounds of m new pairs and e epochs. At half
            this value, a noisy majority is slow to outvote a decisive minority.
    """

    refit_schedule: GeometricSchedule = _REFIT_SCHEDULE
    max_epoch_count: int = 3
    first_block_size: int = 32
    block_growth_factor: float = 1.25
    iterations_per_block: int = 3
    held_out_log_odds: float = 2.0
    burn_in_fraction: float = 0.5
    homogeneity_log_odds: float = 10.0
    max_contrary_fraction: float = 0.45
    activity_design_effect: float = 2.0
    recent_fraction: float = 0.15
    min_recent_count: int = 200
    agreement_pseudo_count: float = 10.0
    agreement_exponent: float = 3.0
    distinct_pair_coefficient: float = 3.0


DEFAULT_RATER_LOSS_CONFIG = RaterLossConfig()
