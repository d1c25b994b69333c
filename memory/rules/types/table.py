"""Every rule type, by name."""

from habitus.memory.rules.types.alert_on_condition import AlertOnCondition
from habitus.memory.rules.types.auto_approval import AutoApproval
from habitus.memory.rules.types.auto_retry import AutoRetry
from habitus.memory.rules.types.base import RuleType
from habitus.memory.rules.types.cache_result import CacheResult
from habitus.memory.rules.types.conditional_skip import ConditionalSkip
from habitus.memory.rules.types.data_fallback import DataFallback
from habitus.memory.rules.types.escalate_on_failure import EscalateOnFailure
from habitus.memory.rules.types.notify_on_completion import NotifyOnCompletion
from habitus.memory.rules.types.parallel_limit import ParallelLimit
from habitus.memory.rules.types.rate_limit_pause import RateLimitPause
from habitus.memory.rules.types.skip_on_empty import SkipOnEmpty
from habitus.memory.rules.types.use_fallback_plugin import UseFallbackPlugin

_ALL: tuple[type[RuleType], ...] = (
    SkipOnEmpty,
    ConditionalSkip,
    DataFallback,
    AlertOnCondition,
    AutoRetry,
    UseFallbackPlugin,
    EscalateOnFailure,
    CacheResult,
    RateLimitPause,
    ParallelLimit,
    AutoApproval,
    NotifyOnCompletion,
)
RULE_TYPES = {kind.NAME: kind for kind in _ALL}
