"""AdamW for small networks, on which `torch.optim` spends longer in Python than in its kernel."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from relrat_gym._utils.optional_imports import import_extra

torch = import_extra("torch", "sb3")

# The defaults of `torch.optim.AdamW`.
FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-8


class _ParameterState(NamedTuple):
    """The gradient's moving averages for one parameter, and its number of updates. All are tensors."""

    first_moment: Any
    second_moment: Any
    step_count: Any


class FusedAdamW:
    """Calls the kernel of `torch.optim.AdamW(fused=True)` directly, and so gives bitwise equal results.

    It also avoids that class's import of `torch._dynamo`, which takes seconds.

    Args:
        weight_decay: The decoupled weight decay.
    """

    def __init__(self, weight_decay: float) -> None:
        self._weight_decay = weight_decay
        self._states: dict[Any, _ParameterState] = {}  # by parameter

    def apply_gradients(self, parameters: Iterable[Any], learning_rate: float) -> None:
        """Update in place each of `parameters` that has a `grad`, at `learning_rate`. Clear that `grad`."""
        groups = defaultdict(list)  # the kernel takes tensors of one device and dtype
        for parameter in parameters:
            if parameter.grad is None:
                continue
            values = _view_as_real(parameter.detach())
            if parameter not in self._states:
                step_count = torch.zeros((), dtype=torch.float32, device=values.device)
                self._states[parameter] = _ParameterState(
                    torch.zeros_like(values), torch.zeros_like(values), step_count
                )
            gradient = _view_as_real(parameter.grad)
            groups[values.device, values.dtype].append((values, gradient, *self._states[parameter]))
            parameter.grad = None
        for group in groups.values():
            values, gradients, first_moments, second_moments, step_counts = zip(*group, strict=True)
            torch._foreach_add_(step_counts, 1)
            torch._fused_adamw_(
                values,
                gradients,
                first_moments,
                second_moments,
                max_exp_avg_sqs=(),
                state_steps=step_counts,
                lr=learning_rate,
                beta1=FIRST_MOMENT_DECAY,
                beta2=SECOND_MOMENT_DECAY,
                weight_decay=self._weight_decay,
                eps=EPSILON,
                amsgrad=False,
                maximize=False,
            )


def _view_as_real(tensor: Any) -> Any:
    """Return `tensor` or, if it is complex, a view with a last axis for the real and imaginary parts."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
