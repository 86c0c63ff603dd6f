"""The dataclasses and enums of the API. All but the first few are generated from proto/."""

from _lattice_native.api.messages import *  # noqa: F403

from .client.codec import Id as Id
from .client.logs import LogLine as LogLine
from .client.spec import AllocationSpec as AllocationSpec
from .client.steps import StepData as StepData
from .client.steps import StepResult as StepResult
