"""The university rankings of Cattelan (2012), with reference fits made in R."""

from relrat_gym import fit
from relrat_gym.ranking.examples import universities
from tests.support.datasets import DATA_DIRECTORY

HOMOGENEOUS_MLE_SETTINGS = {"rationality": "fixed", "prior": False}
# From BradleyTerry2, ordinal and qvcalc: estimate, standard error, quasi standard error.
WORTHS = {
    ("bradley-terry", "half"): {
        "Barcelona": (0.5379, 0.0703, 0.0481),
        "London": (1.5975, 0.0768, 0.0557),
        "Milan": (0.3878, 0.0711, 0.0505),
        "Paris": (0.9064, 0.0723, 0.0507),
        "St. Gallen": (0.5251, 0.0703, 0.0481),
        "Stockholm": (0, 0, 0.0513),
    },
    ("thurstone", "half"): {
        "Barcelona": (0.3326, 0.0430, 0.0298),
        "London": (0.9818, 0.0455, 0.0326),
        "Milan": (0.2397, 0.0436, 0.0312),
        "Paris": (0.5606, 0.0440, 0.0312),
        "St. Gallen": (0.3251, 0.0430, 0.0298),
        "Stockholm": (0, 0, 0.0311),
    },
    ("thurstone", "cumulative"): {
        "Barcelona": (0.3320, 0.0406, 0.0281),
        "London": (0.9982, 0.0431, 0.0309),
        "Milan": (0.2413, 0.0410, 0.0293),
        "Paris": (0.5655, 0.0416, 0.0296),
        "St. Gallen": (0.3239, 0.0406, 0.0283),
        "Stockholm": (0, 0, 0.0292),
        "tie threshold": (0.1530, 0.0066),
    },
}
STRUCTURED = {
    "economics": (0.7574, 0.0664),
    "management": (0.7888, 0.0808),
    "LAT": (-0.8353, 0.0708),
    "management:STUD=commerce": (0.2385, 0.0545),
    "item=London:ENG=good": (0.1411, 0.0758),
    "item=Paris:FRA=good": (0.6518, 0.0491),
    "item=Milano:ITA=good": (1.0038, 0.0926),
    "item=Barcelona:SPA=good": (0.8312, 0.0972),
    "tie threshold": (0.1604,),
}


def fit_worths(model, ties):
    """Return the maximum likelihood fit of one utility for each university, with `model` and `ties`."""
    return fit(universities(), model=model, ties=ties, reference="Stockholm", **HOMOGENEOUS_MLE_SETTINGS)


def fit_structured():
    """Return the maximum likelihood fit of the attribute terms in `STRUCTURED`. It needs the real files."""
    return fit(
        DATA_DIRECTORY / "cems.csv",
        terms=[name for name in STRUCTURED if name != "tie threshold"],
        item_attributes=DATA_DIRECTORY / "cems_items.csv",
        rater_attributes=DATA_DIRECTORY / "cems_raters.csv",
        model="thurstone",
        ties="cumulative",
        item_effects=False,
        **HOMOGENEOUS_MLE_SETTINGS,
    )


def compute_max_error(result, reference):
    """Return the largest absolute difference between the values in `reference` and those of `result`."""
    rows = result.items.select("item", "utility", "se", "quasi_se").rows()
    rows += result.effects.select("effect", "estimate", "se").rows()
    estimates = {name: values for name, *values in rows}
    return max(
        abs(actual - expected)
        for name, expected_values in reference.items()
        for actual, expected in zip(estimates[name], expected_values, strict=False)
    )
