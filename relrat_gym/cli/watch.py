"""`relrat watch`: render an agent's episodes, with its trainers' advice, to a window or a GIF."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment
from relrat_gym.cli._outputs import Output, check_outputs
from relrat_gym.cli._parsing import resolve_import_path

if TYPE_CHECKING:
    from pygame import Surface

    from relrat_agents.advice.agent import ActionAdviceAgent
    from relrat_agents.experiments.experiment import Experiment

TRAINING_EPISODES = 1000  # if no saved agent is given
MAX_GIF_FRAMES = 2000
GIF_PALETTE_SIZE = 64


def run_command(
    *,
    agent: Annotated[
        Path | None,
        Argument(
            exists=True,
            dir_okay=False,
            help="A file from `relrat train` or `teach`. Without it, an agent is trained first.",
        ),
    ] = None,
    env: options.Env = options.DEFAULT_ENV,
    layout: options.Layout = None,
    trainer_options: options.TrainerOptions,
    oracle_options: options.OracleOptions,
    utility: Annotated[
        str | None, Option(help="The module:name of the agent's feature function, if it is a custom one.")
    ] = None,
    episodes: options.Episodes = 3,
    seed: options.Seed = 0,
    fps: Annotated[float, Option(min=0.1, help="Steps per second.")] = 3,
    gif_path: Annotated[
        Path | None, Option("--gif", dir_okay=False, help="Write a GIF instead of opening a window.")
    ] = None,
) -> None:
    """Watch an agent play, with each trainer's advice."""
    check_outputs([agent, layout, oracle_options.oracle], Output(gif_path, [".gif"]))
    experiment = make_experiment(env, layout, **asdict(trainer_options), **asdict(oracle_options))
    trained_agent = _load_or_train_agent(agent, experiment, resolve_import_path(utility), seed)
    frames = _render_episodes(trained_agent, episodes, seed)
    if gif_path:
        _save_gif(frames, gif_path, fps)
    else:
        _play_in_window(frames, fps)


def _load_or_train_agent(
    agent_path: Path | None, experiment: "Experiment", utility: Any, seed: int
) -> "ActionAdviceAgent":
    """Return the agent at `agent_path`, or one trained with `seed`, in a renderable env of `experiment`."""
    from relrat_agents.advice.agent import ActionAdviceAgent, read_trainer_names
    from relrat_agents.experiments.accuracy import check_trainer_accuracy

    # An agent with named trainers learned from a log, so there are no trainers to simulate.
    has_named_trainers = agent_path and read_trainer_names(agent_path)
    make_env = experiment.make_base_env if has_named_trainers else experiment.make_env
    env = make_env(render_mode="rgb_array")
    if agent_path:
        return ActionAdviceAgent.load(agent_path, env, utility)
    check_trainer_accuracy(experiment)
    return ActionAdviceAgent(env, utility=utility, seed=seed).learn(TRAINING_EPISODES)


def _render_episodes(agent: "ActionAdviceAgent", episode_count: int, seed: int) -> Iterator["Surface"]:
    """Run `agent` for `episode_count` episodes from `seed`, and yield each step's frame and advice."""
    import numpy as np

    from relrat_gym.envs.utils.names import get_action_names
    from relrat_gym.preferences.model.advice_codes import NO_ADVICE, RATER_COLUMN
    from relrat_gym.reports.advice_view import TrainerRow, draw_advice

    env = agent.env
    action_names = get_action_names(env)
    answer_counts = np.bincount(agent.learner.answers.rows[:, RATER_COLUMN], minlength=agent.n_trainers)
    for episode_index in range(episode_count):
        observation, _ = env.reset(seed=seed if episode_index == 0 else None)
        episode_return = 0.0
        is_done = False
        while not is_done:
            frame: Any = env.render()
            action = agent.act(observation)
            observation, reward, terminated, truncated, info = env.step(action)
            episode_return += float(reward)
            is_done = terminated or truncated
            if "advice" in info:
                agent.observe(info)
            advice = info.get("advice", np.full(agent.n_trainers, NO_ADVICE))
            answer_counts += advice != NO_ADVICE

            headlines = [
                f"Episode {episode_index + 1}, return {episode_return:g}",
                f"Agent's move: {action_names[action]}",
            ]
            rows = [
                TrainerRow(name, rationality, answer_count, action, trainer_advice)
                for name, rationality, answer_count, trainer_advice in zip(
                    agent.trainer_names, agent.rationalities, answer_counts, advice, strict=True
                )
            ]
            yield draw_advice(frame, headlines, action_names[action], rows, action_names)


def _save_gif(frames: Iterator["Surface"], path: Path, fps: float) -> None:
    """Write `frames` to `path` as a looping GIF, at `fps` frames per second."""
    from PIL import Image

    from relrat_gym._utils.storage import atomic_write
    from relrat_gym.envs.utils.display import surface_to_array

    images = []
    for frame in frames:
        image = Image.fromarray(surface_to_array(frame))
        images.append(image.quantize(GIF_PALETTE_SIZE, Image.Quantize.FASTOCTREE))
        if len(images) > MAX_GIF_FRAMES:
            raise ValueError(f"a GIF holds at most {MAX_GIF_FRAMES} steps; ask for fewer --episodes")
    first_image, *other_images = images
    with atomic_write(path) as file:
        first_image.save(file, "GIF", save_all=True, append_images=other_images, duration=1000 / fps, loop=0)
    print(f"Saved {path}")


def _play_in_window(frames: Iterator["Surface"], fps: float) -> None:
    """Display `frames` at `fps` frames per second, until they end or the user closes the window."""
    from relrat_gym.envs.utils.display import Window, has_display, pygame

    if not has_display():
        raise OSError("there is no display to open a window on; pass --gif FILE instead")
    window = None
    for frame in frames:
        window = window or Window("relrat", frame.get_size())
        for event in window.show_frame(frame, fps):
            if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                return
