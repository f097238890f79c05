"""Learn utilities and rationalities from choices. Importing this package registers the environments."""

import lazy_loader

from relrat_gym._registration import register_environments
from relrat_gym._utils.forking import register_fork_hooks

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
# Excludes the submodules in the stub, so that `import *` does not load them all.
__all__ = [
    "Audit",
    "Fit",
    "LearnedRewardWrapper",
    "PreferenceOracleWrapper",
    "VectorPreferenceOracleWrapper",
    "advice_to_pairs",
    "audit",
    "find_winner",
    "first_questions",
    "fit",
]

register_fork_hooks()
register_environments()
