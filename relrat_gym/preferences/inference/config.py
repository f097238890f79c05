"""The settings of the batch solvers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SolverConfig:
    """Iteration limits, tolerances and starting values. They trade time for accuracy in a fixed model.

    Attributes:
        max_em_iterations: The limit on alternations between the rater update and the coefficient update.
        em_tolerance: EM has converged when an iteration moves the utilities by less than this, in standard
            errors of one rater's measurement of one utility.
        max_iterations_without_majority: How many consecutive EM iterations may have too many outliers.
            Early iterations misclassify guessers.
        min_em_step_size: The lower bound of the damping factor on the rater update.
        em_step_growth: The factor by which that step size recovers in an iteration that does not oscillate.
        variance_quadrature_size: The number of midpoints for the posterior of the random effects' variance.
        variance_quadrature_extent: Their extent beyond the likelihood's mode, in standard errors, past which
            the density is negligible.
        initial_random_effect_ratio: The starting variance of random effects, over that of the utilities.
        wide_random_effect_ratio: The same for the first fit and for restarts. It is large enough for each
            rater to count as one observation, however many answers they gave.
        eigenvector_tolerance: The relative residual of the eigenvector that gives the raters' initial signs.
        overlap_sample_blocks: The largest number of design blocks from which the overlap is estimated.
        max_newton_steps: The limit on Newton steps in one coefficient update.
        undamped_steps: The number of Newton steps after which the logits' variances are damped.
        variance_damping: The weight of the previous variances in such a step.
        newton_tolerance: Newton's method has converged when the next step is shorter than this, in standard
            errors.
        mle_tolerance: The same for maximum likelihood, which users compare with other programs' results.
        cg_tolerance: The relative residual at which conjugate gradients stop, within a Newton step.
        max_cg_steps: The limit on those conjugate gradient steps.
        armijo_fraction: The fraction of the first-order increase that the line search requires. On a
            quadratic, a full Newton step achieves 0.5.
        max_line_search_steps: The limit on step lengths that the line search tries.
        max_extrapolation_factor: The limit on the secant method's multiple of a prior variance's update.
        pair_weight_tolerance: Rank breaking has converged when the logits behind the pairs' weights move by
            less than this on average.
        max_ep_steps: The limit on iterations of expectation propagation (EP).
        max_refined_ep_steps: Replaces `max_ep_steps` in a second fit of a table, if the first fails.
        undamped_ep_steps: The number of EP iterations after which damping starts. Most raters need fewer.
        ep_damping: The weight of a site's previous value in a damped update. At 0.5, sites can oscillate.
        ep_tolerance: EP has converged for a rater when their log evidence moves by less than this, in nats.
        large_table_ep_tolerance: The same for single-precision blocks, where the errors average out.
        min_ep_variance_ratio: The lower bound on the tilted variance over the cavity variance. It keeps the
            site precisions finite.
        population_gradient_tolerance: The gradient at which the fit of the population stops.
        max_population_sample: The largest number of raters to which the population is fitted.
        min_moment_ratio: The lower bound of `RaterParameters.moment_ratio`. With it, a probable guesser's
            answers still measure their response biases.
        initial_rms_logit: The root mean square to which held-out logits are first scaled.
        max_calibration_steps: The limit on rescalings of those logits to the range of the β grid.
        calibration_tolerance: The rescaling has converged when the log of its factor is smaller than this.
        misspecification_quadrature_size: The number of equally probable values that represent the prior of
            the model's error. A noiseless rater's apparent β determines that error to within about 10%, so a
            coarser spacing would exclude such a rater by chance.
        misspecification_unit_factor: The factor on the grid's unit for the true β. They are larger than the
            apparent ones, and must stay on the grid.
        prediction_quadrature_size: With continuous actions, the number of midpoints for the prediction
            error's share of the most precise rater's residual variance.
        top_rater_rationality: The β of that rater on the grid. It leaves most of the range for noisier ones.
        min_shared_queries: The number of queries that several raters must have answered, for a reliable
            sandwich standard error of the prediction error's variance.
        difference_quantile_count: The number of quantiles of the utility differences, over which the raters'
            agreement is averaged for the unit of the utilities.
        prompt_search_extent: The half-range of the search for the prompt effects' calibrated log variance,
            in prior standard deviations.
        prompt_search_tolerance: The error in that log variance at which the search stops.
        max_gauss_newton_steps: The limit on linearizations of utilities that are nonlinear in their weights.
        gauss_newton_tolerance: The step, in standard errors, at which Gauss–Newton has converged.
        rater_update_steps: The Gauss–Newton steps, counted from 0, in which the raters are estimated.
        min_pair_weight: Rank breaking of a dense choice drops pairs whose weight is not above this.
        refines_mean: Whether Gauss–Newton ends with `refine_posterior_mean` if every β is known. A caller
            that refits soon does not need this.
        logit_sample_budget: The number of posterior samples in that step, times the number of logits. More
            answers leave less to correct, so they need fewer samples.
        sample_count_range: The bounds on that number of samples. At the upper one, the sampling error is
            about a hundredth of a standard error.
        refinement_tolerance: The gradient, per standard error, at which that step stops.
        max_dense_size: The largest number of coefficients whose covariance is computed exactly.
        probe_count: The number of posterior samples, a multiple of 8, that estimate a larger covariance.
        probe_tolerance: The relative residual at which conjugate gradients stop, for those samples.
        max_probe_steps: The limit on those conjugate gradient steps.
        max_shared_components: The limit on principal components of random effects in the covariance.
        component_tolerance: The relative error of their eigenvalues.
        min_excess_design_effect: The mean design effect, minus 1, below which those components are skipped.
        min_residual_variance_ratio: The fraction of the variance that is always kept in other directions.
        block_rows: The number of answers in a design block, chosen so that its arrays fit in the CPU cache.
        tile_rows: The same for arrays that have a column for each β node or grid point.
    """

    max_em_iterations: int = 50
    em_tolerance: float = 0.02
    max_iterations_without_majority: int = 3
    min_em_step_size: float = 0.1
    em_step_growth: float = 1.2
    variance_quadrature_size: int = 200
    variance_quadrature_extent: float = 6.0
    initial_random_effect_ratio: float = 0.05
    wide_random_effect_ratio: float = 1.0
    eigenvector_tolerance: float = 0.01
    overlap_sample_blocks: int = 4

    max_newton_steps: int = 100
    undamped_steps: int = 4
    variance_damping: float = 0.5
    newton_tolerance: float = 0.01
    mle_tolerance: float = 1e-5
    cg_tolerance: float = 0.1
    max_cg_steps: int = 500
    armijo_fraction: float = 0.25
    max_line_search_steps: int = 30
    max_extrapolation_factor: float = 10.0
    pair_weight_tolerance: float = 0.03

    max_ep_steps: int = 6
    max_refined_ep_steps: int = 100
    undamped_ep_steps: int = 6
    ep_damping: float = 0.75
    ep_tolerance: float = 0.001
    large_table_ep_tolerance: float = 0.3
    min_ep_variance_ratio: float = 0.1

    population_gradient_tolerance: float = 0.01
    max_population_sample: int = 20_000
    min_moment_ratio: float = 0.5
    initial_rms_logit: float = 0.5
    max_calibration_steps: int = 5
    calibration_tolerance: float = 0.4

    misspecification_quadrature_size: int = 32
    misspecification_unit_factor: float = 6.0
    prediction_quadrature_size: int = 24
    top_rater_rationality: float = 4.0
    min_shared_queries: int = 10
    difference_quantile_count: int = 32
    prompt_search_extent: float = 10.0
    prompt_search_tolerance: float = 1e-3

    max_gauss_newton_steps: int = 20
    gauss_newton_tolerance: float = 0.1
    rater_update_steps: tuple[int, ...] = (0, 3)
    min_pair_weight: float = 1e-4
    refines_mean: bool = False
    logit_sample_budget: int = 500_000
    sample_count_range: tuple[int, int] = (16, 1024)
    refinement_tolerance: float = 1e-3

    max_dense_size: int = 2000
    probe_count: int = 32
    probe_tolerance: float = 0.01
    max_probe_steps: int = 2000
    max_shared_components: int = 3
    component_tolerance: float = 1e-3
    min_excess_design_effect: float = 0.1
    min_residual_variance_ratio: float = 0.5

    block_rows: int = 65_536
    tile_rows: int = 4096


DEFAULT_SOLVER_CONFIG = SolverConfig()
