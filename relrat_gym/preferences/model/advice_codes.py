"""The integer codes of advice, and the columns of a log of advice.

A rater's advice about a step is the index of an option, or one of two negative codes. A log stores the
advice that was given as an integer array of shape (n_answers, `N_ANSWER_COLUMNS`).
"""

from numba.extending import register_jitable

# The rater gave no answer.
NO_ADVICE = -1
# The rater rejected the option that was taken, and suggested no other.
VETO = -2

STATE_COLUMN = 0  # the index of the state that the answer is about
RATER_COLUMN = 1  # the index of the rater
CHOICE_COLUMN = 2  # the result of `encode_choice`
TAKEN_COLUMN = 3  # the option that the agent took
N_ANSWER_COLUMNS = 4


@register_jitable
def encode_choice(advice: int, taken: int, n_options: int) -> int:
    """Return the `chosen` code of `MultinomialLogit` for `advice` about the option `taken`.

    A pick keeps its index, and a veto becomes `n_options` + `taken`. If `n_options` is 2, a veto is a pick
    of the other option.
    """
    if advice != VETO:
        return advice
    return 1 - taken if n_options == 2 else n_options + taken


@register_jitable
def decode_choice(chosen: int, n_options: int) -> int:
    """Return the advice that `encode_choice` coded as `chosen`, among `n_options` options."""
    return chosen if chosen < n_options else VETO
