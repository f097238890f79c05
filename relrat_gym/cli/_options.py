"""The options that several subcommands share: single ones as annotated types, and groups as dataclasses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from relrat_gym.cli._parsing import parse_assignments

DEFAULT_ENV = "PacMan5x5-v0"
DEFAULT_BETA = "1,10,0.1"
DEFAULT_LIKELIHOOD = "0.2"

Seed = Annotated[int, Option(min=0, help="Seed of all random numbers.")]

# Options of the subcommands that run an environment.
Env = Annotated[str, Option(help="A Gymnasium id, or a call such as module:make(size=5).")]
EnvArguments = Annotated[
    list[str] | None, Option("--env-arg", metavar="NAME=VALUE", help="An argument of the environment.")
]
Wrappers = Annotated[
    list[str] | None,
    Option("--wrapper", help="A wrapper of the environment, such as module:Class(size=5). Repeatable."),
]
Layout = Annotated[
    Path | None, Option(exists=True, dir_okay=False, help="A text file with a custom PacMan maze.")
]
Likelihood = Annotated[
    str,
    Option("--likelihood", "-L", help="Probability of advice on each step: one value, or one per trainer."),
]
Suggestions = Annotated[bool, Option(help="Without suggestions, trainers only approve or veto an action.")]
Episodes = Annotated[int, Option(min=1, help="Number of episodes.")]
JobCount = Annotated[int, Option("--jobs", help="Number of processes; -1 is one per core.")]
UTILITY_MODELS_HELP = "table, factored, neural, or the module:name of a function that returns features."
TeachingUtility = Annotated[
    str | None, Option(help=f"{UTILITY_MODELS_HELP} By default factored, or neural for a Box.")
]

# Options of the subcommands that read comparisons.
Files = Annotated[
    list[Path] | None,
    Argument(
        metavar="[FILE]...",
        help="CSV, TSV, JSON Lines, Parquet, xlsx or PrefLib; or a fit saved as .npz.",
        show_default=False,
    ),
]
Example = Annotated[
    Literal["crowd", "universities"] | None, Option(help="A built-in data set, instead of a file.")
]
Covariates = Annotated[
    list[str] | None,
    Option("--covariate", metavar="NAME=COLUMN_A,COLUMN_B", help="Control for an attribute of each side."),
]
TrustedRaters = Annotated[
    list[str] | None,
    Option("--trusted", metavar="RATER", help="A rater whose utilities are the target. Repeatable."),
]
MaxRows = Annotated[int, Option("--top", min=1, help="Number of rows to print in each table.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]


@dataclass(frozen=True)
class EnvironmentOptions:
    """The options that define an environment. Each field is an argument of `make_experiment`."""

    env: Env = DEFAULT_ENV
    env_arguments: EnvArguments = None
    wrappers: Wrappers = None
    layout: Layout = None


@dataclass(frozen=True)
class TrainerOptions:
    """The options that define the simulated trainers. Each field is an argument of `make_experiment`."""

    beta: Annotated[str, Option("--beta", "--rationalities", help="True rationality of each trainer.")] = (
        DEFAULT_BETA
    )
    likelihood: Likelihood = DEFAULT_LIKELIHOOD
    trainers: Annotated[
        str | None, Option(help='Instead of --beta, such as "1, Drifting(10, 0, 500), Slipping(5, 0.1)".')
    ] = None


@dataclass(frozen=True)
class OracleOptions:
    """The options that define the trainers' utilities. Each field is an argument of `make_experiment`."""

    oracle: Annotated[
        str | None,
        Option(
            help="dqn, exact, a file from `relrat oracle`, an SB3 .zip, or your own function's module:name. "
            "By default dqn on PacMan5x5-v0, else exact."
        ),
    ] = None
    vec_normalize: Annotated[
        str | None,
        Option(
            metavar="FILE|none",
            help="The saved VecNormalize that an SB3 --oracle was trained under, or none.",
        ),
    ] = None
    utility_scale: Annotated[
        float | None, Option(help="Trainers' utility per unit of the oracle's values.")
    ] = None
    discount: Annotated[float | None, Option(help="Discount of the exact oracle; by default 0.9.")] = None


@dataclass(frozen=True)
class SchemaOptions:
    """The options that override the detected schema of a table of comparisons."""

    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="ROLE=NAME",
            help="Assign a column to a role, such as rater=who or rating=stars. Repeatable.",
        ),
    ] = None
    meanings: Annotated[
        list[str] | None,
        Option("--outcome", metavar="VALUE=MEANING", help="Map an outcome value to a, b or tie. Repeatable."),
    ] = None

    def parse_columns(self) -> dict[str, str]:
        """Return the column name that `columns` assigns to each role."""
        return parse_assignments(self.columns, "--column")

    def parse_meanings(self) -> dict[str, str]:
        """Return the meaning that `meanings` assigns to each outcome value."""
        return parse_assignments(self.meanings, "--outcome")
