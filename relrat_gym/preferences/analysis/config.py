"""The thresholds and iteration counts of the analyses."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ClassificationConfig:
    """The settings of `classify_raters`.

    Attributes:
        max_guesser_ratio: A rater whose interval contains 0 is a guesser if its upper bound is below this
            multiple of the typical β. It is below 1 because the typical β is itself estimated.
    """

    max_guesser_ratio: float = 0.8


@dataclass(frozen=True, kw_only=True)
class DiagnosisConfig:
    """The settings of `diagnose_raters`.

    Attributes:
        n_folds: The number of cross-validation folds.
        newton_steps: The number of Newton steps in the fit to each training set.
        min_answer_count: The number of answers that a rater needs for a verdict.
        min_outlier_rate: A rater who departs in a larger fraction of the states has other utilities.
    """

    n_folds: int = 4
    newton_steps: int = 5
    min_answer_count: int = 30
    min_outlier_rate: float = 0.3


@dataclass(frozen=True, kw_only=True)
class ClusteringConfig:
    """The settings of `find_clusters`.

    Attributes:
        min_rater_count: The number of typical raters below which no clusters are sought.
        min_variance_ratio: The same for the variance of random effects over that of the utilities. This
            fraction of the total variance is also added to each mixture's variance when they are compared.
        max_clusters: The largest number of clusters.
        eigenvalue_tolerance: The relative error of the principal component that initializes each split.
        em_steps: The number of EM steps for each mixture.
        min_log_likelihood_gain: The increase, in nats, that one more cluster must achieve.
        max_residual_fraction: The fraction of the within-cluster variance that one more cluster may leave.
        min_cluster_fraction: The smallest expected size of a cluster, as a fraction of the raters.
        min_cluster_size: The same as a number of raters.
        min_membership_probability: The posterior probability above which a rater gets a cluster's label.
    """

    min_rater_count: int = 4
    min_variance_ratio: float = 0.1
    max_clusters: int = 5
    eigenvalue_tolerance: float = 1e-3
    em_steps: int = 15
    min_log_likelihood_gain: float = 12.0
    max_residual_fraction: float = 0.5
    min_cluster_fraction: float = 0.1
    min_cluster_size: float = 1.5
    min_membership_probability: float = 0.8


@dataclass(frozen=True, kw_only=True)
class CollusionConfig:
    """The alternative hypothesis and the level of `detect_collusion`.

    Attributes:
        compliance: The probability that a colluding rater's answer about the item goes the group's way.
        group_fractions: The equally likely fractions of an item's raters that collude.
        logit_shifts: The equally likely distances by which the group has moved the item's logit.
        false_positive_rate: The bound on the probability of any detection in a data set with no collusion.
        member_prior_odds: A rater is listed as a member if their likelihood ratio times this exceeds 1.
        min_group_size: The smallest number of members that is reported.
    """

    compliance: float = 0.97
    group_fractions: tuple[float, ...] = (0.03, 0.1, 0.25)
    logit_shifts: tuple[float, ...] = (0.0, 0.25, 0.5, 1.0)
    false_positive_rate: float = 0.02
    member_prior_odds: float = 0.1
    min_group_size: int = 3


@dataclass(frozen=True, kw_only=True)
class ConsensusConfig:
    """The grid and the empirical Bayes prior of `compute_preference_probabilities`.

    Attributes:
        grid_size: The number of grid points. They are `grid_scale` · sinh(x) prior standard deviations from
            the prediction, for evenly spaced x, and so are densest near the prediction.
        grid_half_range: The largest |x|.
        grid_scale: The factor in that formula.
        step_sharpness: The slope, per bin width, of the logistic function that replaces the step at 0.
        prior_pair_count: The number of pseudo-observations of a normal prior.
        em_steps: The number of EM steps on the prior's weights.
        max_sample_size: The largest number of pairs to which the prior is fitted.
    """

    grid_size: int = 32
    grid_half_range: float = 2.6
    grid_scale: float = 0.6
    step_sharpness: float = 8.0
    prior_pair_count: float = 20.0
    em_steps: int = 300
    max_sample_size: int = 50_000


@dataclass(frozen=True, kw_only=True)
class RankConfig:
    """The sample sizes of rank intervals, and the solver of quasi-standard errors.

    Attributes:
        n_batches: The number of batches of posterior samples.
        batch_size: The number of samples in a batch.
        large_item_count: With more items than this, `large_batch_size` replaces `batch_size`.
        large_batch_size: The number of samples in a batch for a large ranking.
        max_rank_distance: Quasi-variances are fitted to pairs whose ranks differ by at most this.
        max_iterations: The limit on their fixed-point iterations.
        tolerance: They have converged when the root mean square change in their logarithms is below this.
    """

    n_batches: int = 5
    batch_size: int = 400
    large_item_count: int = 500
    large_batch_size: int = 40
    max_rank_distance: int = 16
    max_iterations: int = 50
    tolerance: float = 1e-3


@dataclass(frozen=True, kw_only=True)
class AnalysisConfig:
    """The settings of each analysis.

    Attributes:
        classification: For `classify_raters`.
        diagnosis: For `diagnose_raters`.
        clustering: For `find_clusters`.
        collusion: For `detect_collusion`.
        consensus: For `compute_preference_probabilities`.
        ranks: For `compute_rank_intervals` and `compute_quasi_standard_errors`.
        interval_sample_count: The number of samples in `compute_rationality_intervals`. It leaves 100 beyond
            each bound of a 95% interval.
        information_sample_count: The smallest number of Monte Carlo samples in `compute_information_gain`.
    """

    classification: ClassificationConfig = field(default_factory=ClassificationConfig)
    diagnosis: DiagnosisConfig = field(default_factory=DiagnosisConfig)
    clustering: ClusteringConfig = field(default_factory=ClusteringConfig)
    collusion: CollusionConfig = field(default_factory=CollusionConfig)
    consensus: ConsensusConfig = field(default_factory=ConsensusConfig)
    ranks: RankConfig = field(default_factory=RankConfig)
    interval_sample_count: int = 4000
    information_sample_count: int = 32


DEFAULT_ANALYSIS_CONFIG = AnalysisConfig()
