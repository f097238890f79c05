from .advice_agent import PlanningAdviceAgent as PlanningAdviceAgent
from .model_based_agent import ModelBasedAgent as ModelBasedAgent
