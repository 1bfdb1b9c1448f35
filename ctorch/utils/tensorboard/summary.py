"""The messages that describe a run's settings to TensorBoard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2

from ctorch.frontend.tensor import Tensor

__all__ = ["hparams"]


def hparams(hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """Three summaries: the names of the settings and results, the settings, and the run's end."""
    settings = {
        name: value.item() if isinstance(value, Tensor) else value
        for name, value in hparam_dict.items()
        if value is not None
    }
    names = summary_v2.hparams_config_pb(
        list(map(summary_v2.HParam, settings)), list(map(summary_v2.Metric, metric_dict))
    )
    end = plugin_data_pb2.HParamsPluginData(session_end_info={"status": api_pb2.STATUS_SUCCESS})
    ending = {
        "tag": metadata.SESSION_END_INFO_TAG,
        "metadata": metadata.create_summary_metadata(end),
    }
    return names, summary_v2.hparams_pb(settings), Summary(value=[ending])
