"""Agents that plan through a model of the dynamics."""

from typing import TYPE_CHECKING

from relrat_gym._utils.optional_imports import lazy_names

if TYPE_CHECKING:
    from relrat_agents.planning.advice_agent import PlanningAdviceAgent
    from relrat_agents.planning.model_based_agent import ModelBasedAgent

__all__ = ["ModelBasedAgent", "PlanningAdviceAgent"]
__getattr__ = lazy_names(__name__, PlanningAdviceAgent="advice_agent", ModelBasedAgent="model_based_agent")
