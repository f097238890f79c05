"""The settings of the online learners."""

from dataclasses import dataclass, field

from relrat_gym._utils.schedule import GeometricSchedule
from relrat_gym.preferences.model.config import PriorConfig


@dataclass(frozen=True, kw_only=True)
class ResponseBiasConfig:
    """The spike-and-slab prior on response biases, and the settings of their Newton solver.

    Attributes:
        spike_std: The prior standard deviation of an absent bias, in log-odds. It covers the residual error
            of any utility model, and is also the step at which Newton's method has converged.
        slab_std: The prior standard deviation of a bias that is present.
        slab_probability: The prior probability that a rater has action biases, and likewise an approval bias.
        max_logit_scale: The bound on the magnitude of a rater's logit scale, and its prior standard
            deviation.
        max_newton_steps: The limit on Newton steps in one rater update.
        max_step: The largest change in a bias in one Newton step.
        chance_variance: Over a rater's number of states, the variance of the action offsets that arise by
            chance. Neighboring states often have the same best action.
        min_reported_bias: The smallest magnitude, in log-odds, that `describe_biases` reports.
    """

    spike_std: float = 0.2
    slab_std: float = 3.0
    slab_probability: float = 0.03
    max_logit_scale: float = 30.0
    max_newton_steps: int = 6
    max_step: float = 2.0
    chance_variance: float = 3.0
    min_reported_bias: float = 1.0


@dataclass(frozen=True, kw_only=True)
class CompositeLikelihoodConfig:
    """When the pairwise composite likelihood applies, and how its prior on utility differences is fitted.

    Attributes:
        max_veto_fraction: The largest fraction of vetoes in any rater's answers. Pairs omit vetoes.
        max_first_answer_fraction: With overlapping features, the limit on the fraction of answers that are
            their rater's first in a state. Beyond it, held-out predictions are more informative.
        em_steps: The number of EM steps on the mixture weights in one rater update. The next update resumes
            from the result.
        prior_log_std: The prior's standard deviation of log |utility difference|.
        prior_pair_count: The number of pseudo-observations of that prior.
        max_pick_count: More picks than this by one rater in one pair are scaled down to this many. Their
            likelihood would be narrower than the spacing of the grid of differences.
    """

    max_veto_fraction: float = 0.02
    max_first_answer_fraction: float = 0.9
    em_steps: int = 60
    prior_log_std: float = 1.2
    prior_pair_count: float = 1.0
    max_pick_count: int = 128


@dataclass(frozen=True, kw_only=True)
class DepartureConfig:
    """The prior on each rater's departure rate ε, and the settings of its fit.

    Attributes:
        rate_probabilities: The prior probability of each of `DEPARTURE_RATES`.
        sharing_log_std: The prior guess, worth one rater, of the std of log |β| among raters who share.
        departing_log_std: The std of log |β| for a rater who departs.
        min_other_count: The number of other raters from which their β are a reference for an outlier. With
            fewer, an expert beside two guessers would be discounted for good.
        max_outlier_odds: The limit on the factor by which an outlying β raises the odds of ε > 0.
        initial_rate: The ε from which each fit to the composite likelihood starts, for all raters alike.
        max_sweeps: The limit on sweeps over the raters in that fit.
        sweep_tolerance: The sweeps have converged when no β moves by this many standard deviations.
        min_camp_rate: A rater with a higher ε counts against the majority, as a contrary one does.
        n_folds: Where states seldom recur, the raters are held out in up to this many groups.
        min_shared_fraction: There, the raters have cancelled each other if the shared utilities gain less
            than this fraction of the log-likelihood that each rater's own answers gain.
        answer_information: The Fisher information of one answer about an option's logit, p · (1 − p).
    """

    rate_probabilities: tuple[float, ...] = (0.85, 0.02, 0.02, 0.02, 0.02, 0.02, 0.015, 0.015, 0.02)
    sharing_log_std: float = 0.7
    departing_log_std: float = 2.0
    min_other_count: int = 3
    max_outlier_odds: float = 200.0
    initial_rate: float = 0.3
    max_sweeps: int = 5
    sweep_tolerance: float = 0.5
    min_camp_rate: float = 0.7
    n_folds: int = 6
    min_shared_fraction: float = 0.25
    answer_information: float = 0.25


@dataclass(frozen=True, kw_only=True)
class DriftConfig:
    """The Markov chain that a drifting β follows. Means and standard deviations are of asinh 2β.

    Attributes:
        period_length: The number of one rater's consecutive answers that share a β in a refit.
        step_probability: The probability, per answer, of a move to each neighboring grid point.
        jump_probability: The probability, per answer, of a new draw from the jump distribution.
        jump_mean: The mean of the normal jump distribution.
        jump_std: Its standard deviation.
        typical_mean: The mean of the normal distribution of a typical rater's initial value.
        typical_std: Its standard deviation.
        typical_fraction: The probability that a rater starts from that distribution, and not from the jump
            distribution.
    """

    period_length: int = 16
    step_probability: float = 2e-3
    jump_probability: float = 1e-4
    jump_mean: float = 0.5
    jump_std: float = 1.5
    typical_mean: float = 1.3
    typical_std: float = 0.6
    typical_fraction: float = 0.75


@dataclass(frozen=True, kw_only=True)
class OnlineConfig:
    """The refit schedule of an online learner, and the settings of its components.

    Attributes:
        first_refit_count: The number of answers at the first refit.
        first_rater_update_count: The number of answers from which a refit first re-estimates the raters.
        rater_update_schedule: The numbers from which it does so again.
        precise_update_schedule: Replaces that schedule while every β is precise and no rater departs.
        precise_rationality_std: A β is precise if its standard deviation is below this times 1 + |β|.
        large_rationality_change: A refit that changes an effective β · (1 − ε) by more than this takes
            `restart_newton_steps` Newton steps on the utilities, instead of one.
        restart_newton_steps: The number of those steps.
        cold_refit_count: The number of refits in which estimates converge from equal β on a fixed log.
        sgd_interval: The number of answers between two epochs of `SGDLearner`.
        sgd_replay_size: The largest number of stored pairs that such an epoch adds to the new ones.
        prior: The hyperparameters of the population. Trainers are few and an agent must weight them early,
            so they expect more variety than those for a table of comparisons do.
        response_bias: The settings of `fit_response_biases`.
        composite_likelihood: The settings of `CompositeLikelihood`.
        departure: The settings of the departure rates.
        drift: The settings of `DriftingLearner`.
    """

    first_refit_count: int = 24
    first_rater_update_count: int = 64
    rater_update_schedule: GeometricSchedule = field(
        default_factory=lambda: GeometricSchedule(1.4, round_down=True)
    )
    precise_update_schedule: GeometricSchedule = field(
        default_factory=lambda: GeometricSchedule(2.0, round_down=True)
    )
    precise_rationality_std: float = 0.3
    large_rationality_change: float = 1.0
    restart_newton_steps: int = 6
    cold_refit_count: int = 3
    sgd_interval: int = 8
    sgd_replay_size: int = 500
    prior: PriorConfig = field(
        default_factory=lambda: PriorConfig(
            class_concentrations=(8.0, 0.4, 0.3, 0.1), log_rationality_scale=0.7
        )
    )
    response_bias: ResponseBiasConfig = field(default_factory=ResponseBiasConfig)
    composite_likelihood: CompositeLikelihoodConfig = field(default_factory=CompositeLikelihoodConfig)
    departure: DepartureConfig = field(default_factory=DepartureConfig)
    drift: DriftConfig = field(default_factory=DriftConfig)


DEFAULT_ONLINE_CONFIG = OnlineConfig()
