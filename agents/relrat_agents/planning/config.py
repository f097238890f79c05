"""The tuned settings of `PlanningAdviceAgent`."""

from dataclasses import dataclass, field

from relrat_gym._utils.schedule import GeometricSchedule
from relrat_gym.preferences.inference.config import SolverConfig


@dataclass(frozen=True, kw_only=True)
class PlanningConfig:
    """When the agent refits, how precisely, and how it plans under uncertainty.

    Attributes:
        reward_schedule: The refits of the reward, by answer count. Geometric spacing keeps their number
            logarithmic. The offset skips refits on so few answers that the agent avoids termination anyway.
        dynamics_schedule: The refits of learned dynamics, by step count.
        solver: The settings of a reward refit. The trainers are estimated in the second Gauss-Newton step,
            when the plan is close to the final one. The tolerances are loose, because the next refit moves
            the weights by about half a standard error.
        exploration_bonus: The reward of an unknown outcome in a plan, over the largest reward weight.
        min_reward_scale: Replaces a smaller largest weight, so that there is a bonus before any advice.
        termination_penalty: The multiple of its preposterior standard deviation by which `act` lowers the
            reward of a termination. That is 2.8 standard errors once the answers outweigh the prior. A
            usual 2 is too few, because the test is repeated at each refit, on a skewed posterior.
    """

    reward_schedule: GeometricSchedule = field(default_factory=lambda: GeometricSchedule(1.4, offset=10))
    dynamics_schedule: GeometricSchedule = field(default_factory=lambda: GeometricSchedule(1.25))
    solver: SolverConfig = field(
        default_factory=lambda: SolverConfig(
            max_gauss_newton_steps=5,
            rater_update_steps=(1,),
            gauss_newton_tolerance=0.25,
            newton_tolerance=0.1,
            em_tolerance=0.1,
        )
    )
    exploration_bonus: float = 0.5
    min_reward_scale: float = 1e-3
    termination_penalty: float = 4.0


DEFAULT_PLANNING_CONFIG = PlanningConfig()
