"""An on-disk cache of finished trials, keyed by a digest of everything that could change their results."""

import hashlib
import inspect
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle

import relrat_gym
from relrat_agents.experiments.compiled_runner import LearningCurve
from relrat_agents.experiments.experiment import ArmSpec, Experiment
from relrat_agents.experiments.parsing import format_name, is_call_expression, resolve_factory
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym.envs.utils.wrapper_stack import iter_wrapper_stack

_FILE_TYPE = "trial"
_FORMAT_VERSION = 1
_NUMERICAL_DEPENDENCIES = ("gymnasium", "numba", "numpy", "scipy")
_KEY_LENGTH = 20  # hexadecimal digits


class TrialCache:
    """The cached trials of `arm` in `experiment`, in their own subdirectory of `cache_directory`."""

    def __init__(self, cache_directory: StrPath, experiment: Experiment, arm: ArmSpec) -> None:
        digest = hashlib.sha256(_compute_package_digest())
        for key_part in _iter_key_parts(experiment, arm):
            digest.update(hashlib.sha256(key_part).digest())
        self.directory = Path(cache_directory, digest.hexdigest()[:_KEY_LENGTH])

    def load(self, trial: int) -> LearningCurve | None:
        """Return the result of the index `trial`, or None if its file is missing or corrupt."""
        try:
            with open_saved_arrays(self._get_path(trial), _FILE_TYPE, _FORMAT_VERSION) as (header, arrays):
                return LearningCurve(
                    arrays["returns"], arrays["rationalities"], header["steps"], header["answers"]
                )
        except (FileNotFoundError, ValueError):
            return None

    def save(self, trial: int, curve: LearningCurve) -> None:
        """Write `curve` as the result of the index `trial`."""
        header = {"steps": int(curve.step_count), "answers": int(curve.answer_count)}
        arrays = {"returns": curve.returns, "rationalities": curve.rationalities}
        save_arrays(self._get_path(trial), _FILE_TYPE, _FORMAT_VERSION, header, arrays)

    def _get_path(self, trial: int) -> Path:
        """Return the path of the file of the index `trial`."""
        return self.directory / f"{trial}.npz"


@cache
def _compute_package_digest() -> bytes:
    """Return a SHA-256 digest of relrat's source and data files, and of its dependencies' versions."""
    roots = (Path(relrat_gym.__file__).parent, Path(__file__).parents[1])
    paths = sorted(path for root in roots for path in root.rglob("*") if path.suffix in (".py", ".npz"))
    versions = [version(name) for name in _NUMERICAL_DEPENDENCIES]
    return hashlib.sha256(b"".join([repr(versions).encode(), *map(Path.read_bytes, paths)])).digest()


def _iter_key_parts(experiment: Experiment, arm: ArmSpec) -> Iterator[bytes]:
    """Yield the pickled settings of `experiment` and `arm`, the source of their code, and oracle files."""
    env = experiment.make_base_env()
    registered_settings = [env.spec.kwargs, env.spec.max_episode_steps] if env.spec else []
    # A string names its code only indirectly, so the objects that it resolves to are part of the key.
    resolved_objects = [
        resolve_factory(arm) if ":" in format_name(arm) else None,
        tuple(map(type, iter_wrapper_stack(env))),
    ]
    if is_call_expression(experiment.env):
        resolved_objects.append(resolve_factory(experiment.env))
    for value in [arm, *registered_settings, *vars(experiment).values(), *resolved_objects]:
        yield cloudpickle.dumps(value)
        yield from _iter_module_sources(value)
    oracle_parts = experiment.oracle if isinstance(experiment.oracle, tuple) else [experiment.oracle]
    for oracle_part in oracle_parts:
        if isinstance(oracle_part, str | Path) and Path(oracle_part).is_file():
            yield Path(oracle_part).read_bytes()


def _iter_module_sources(value: Any) -> Iterator[bytes]:
    """Yield the source file of each callable in `value`, recursing into tuples, partials and instances."""
    if isinstance(value, tuple):
        for item in value:
            yield from _iter_module_sources(item)
    elif isinstance(value, partial):
        yield from _iter_module_sources((value.func, *value.args, *value.keywords.values()))
    elif callable(value):
        is_instance = not (inspect.isroutine(value) or inspect.isclass(value))
        module = inspect.getmodule(type(value) if is_instance else value)
        if source_path := getattr(module, "__file__", None):
            yield Path(source_path).read_bytes()
        if is_instance:  # such as a trainer that wraps another
            yield from _iter_module_sources(tuple(getattr(value, "__dict__", {}).values()))
