"""Where the time goes, and what holds the memory."""

from ctorch.profiler._holders import memory_report
from ctorch.profiler._peaks import track_memory
from ctorch.profiler._recorder import record_function
from ctorch.profiler.profiler import (
    ProfilerAction,
    ProfilerActivity,
    kineto_available,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "kineto_available",
    "memory_report",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
    "track_memory",
]
