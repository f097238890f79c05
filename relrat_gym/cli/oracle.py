"""`relrat oracle`: train the DQN whose Q-values serve as simulated trainers' utilities."""

from pathlib import Path
from typing import Annotated

from typer import Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment
from relrat_gym.cli._outputs import NPZ_SUFFIXES, Output, check_outputs


def run_command(
    *,
    env: options.Env = options.DEFAULT_ENV,
    layout: options.Layout = None,
    step_count: Annotated[
        int, Option("--steps", min=1000, help="Environment steps to train for.")
    ] = 1_000_000,
    seed: options.Seed = 0,
    output_path: Annotated[Path, Option("--out", dir_okay=False, help="Where to save the Q-values.")] = Path(
        "results/oracle.npz"
    ),
) -> None:
    """Train a DQN on PacMan, and save its Q-values for --oracle."""
    from relrat_agents.experiments import dqn
    from relrat_gym.envs.pacman.env import PacManEnv
    from relrat_gym.feedback.oracles.expert import Expert
    from relrat_gym.feedback.oracles.tabular import DEFAULT_ORACLE_DISCOUNT, save_oracle
    from relrat_gym.reports.terminal import show_progress

    check_outputs([layout], Output(output_path, NPZ_SUFFIXES, "oracle"))
    experiment = make_experiment(env, layout)
    base_env = experiment.make_base_env().unwrapped
    if not isinstance(base_env, PacManEnv):
        raise ValueError(f"{env} is not a PacMan; train a DQN yourself and pass it to the wrapper as oracle=")

    observations = base_env.model.observations
    discount = DEFAULT_ORACLE_DISCOUNT
    with show_progress("Steps", step_count) as advance_progress:
        network = dqn.train_dqn(experiment.make_base_env, step_count, discount, seed, advance_progress)
    q_values = Expert(network)(observations) / dqn.REWARD_SCALE
    save_oracle(output_path, base_env, q_values, {"steps": step_count, "seed": seed, "discount": discount})

    greedy_return, near_optimal_fraction = dqn.evaluate_q_values(base_env, q_values, discount)
    print(f"Its greedy policy returns {greedy_return:.3f}.")
    print(
        f"Its action is within {dqn.UTILITY_TOLERANCE} utility of the best "
        f"in {near_optimal_fraction:.2%} of states."
    )
    print(f"Saved {output_path}")
