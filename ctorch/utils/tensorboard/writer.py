"""`SummaryWriter`."""

from __future__ import annotations

import io
import os
import socket
import time
import wave
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.pr_curve import metadata as curve_metadata
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.utils.tensorboard._graph import graph_of
from ctorch.utils.tensorboard._values import as_array, as_pixels, grid_of
from ctorch.utils.tensorboard.summary import hparams

__all__ = ["SummaryWriter"]

# TensorFlow's buckets, each a tenth wider than the one before, from 1e-12 to 1e20.
_POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)
_DEFAULT_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])
_IMAGES_IN_A_ROW = 8


class SummaryWriter:
    """Writes events to a new file in `log_dir`, by default `runs/<time>_<host><comment>`.

    The file's name ends in `filename_suffix`. TensorBoard hides earlier events from `purge_step`
    on. Events are written in the background, after `flush_secs` at the latest; `max_queue` of them
    may wait. In each method `tag` names the chart, `global_step` is the step that a value belongs
    to, and `walltime` its time as `time.time()` gives it, by default now.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        default = f"runs/{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = os.fspath(log_dir or default)
        self._settings = max_queue, flush_secs, filename_suffix
        self._files = {"": EventFileWriter(self.log_dir, *self._settings)}  # by subfolder
        self._projector = ProjectorConfig()
        if purge_step is not None:
            self._write(purge_step, None, session_log=SessionLog(status=SessionLog.START))

    def get_logdir(self) -> str:
        """The folder that events go to."""
        return self.log_dir

    def _write(self, step: Any, walltime: float | None, run: str = "", **content: Any) -> None:
        if run not in self._files:
            self._files[run] = EventFileWriter(os.path.join(self.log_dir, run), *self._settings)
        now = time.time() if walltime is None else walltime
        self._files[run].add_event(Event(wall_time=now, step=int(step or 0), **content))

    def _get_file_writer(self) -> Self:
        return self

    def add_summary(
        self, summary: Any, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Log one of TensorBoard's `Summary` messages. Lightning calls it on the file writer."""
        self._write(global_step, walltime, summary=summary)

    def _add(
        self, tag: str, step: Any, walltime: float | None, run: str = "", **value: Any
    ) -> None:
        self._write(step, walltime, run, summary=Summary(value=[Summary.Value(tag=tag, **value)]))

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log `scalar_value`, a number or a tensor of one element."""
        self._add(tag, global_step, walltime, simple_value=as_array(scalar_value).item())

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log the numbers in `tag_scalar_dict` on the chart `main_tag`, each as its own run."""
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._add(main_tag, global_step, walltime, run, simple_value=as_array(value).item())

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log the settings in `hparam_dict`, and the numbers in `metric_dict` that they gave.

        They form a run of their own in the subfolder `run_name`, by default the present time.
        """
        run = run_name or str(time.time())
        for summary in hparams(hparam_dict, metric_dict):
            self._write(global_step, None, run, summary=summary)
        for tag, value in metric_dict.items():
            self._add(tag, global_step, None, run, simple_value=as_array(value).item())

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log Markdown."""
        metadata = text_metadata.create_summary_metadata("", "")
        tensor = make_tensor_proto([text_string.encode()])
        self._add(f"{tag}/text_summary", global_step, walltime, metadata=metadata, tensor=tensor)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
    ) -> None:
        """Log how `values` are spread. `bins` is "tensorflow", or what `numpy.histogram` takes."""
        array = as_array(values).astype(float).ravel()
        is_default = isinstance(bins, str) and bins == "tensorflow"
        counts, edges = np.histogram(array, _DEFAULT_EDGES if is_default else bins)
        if not counts.any():
            raise ValueError(f"add_histogram: {tag} has no finite value within the bins")
        first, last = counts.nonzero()[0][[0, -1]]
        histogram = HistogramProto(
            min=array.min(),
            max=array.max(),
            num=array.size,
            sum=array.sum(),
            sum_squares=array @ array,
            bucket_limit=edges[first : last + 2],
            bucket=[0, *counts[first : last + 1]],  # an empty bucket gives the next its left edge
        )
        self._add(tag, global_step, walltime, histo=histogram)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of bytes, or of floats from 0 to 1.

        `dataformats` names its dimensions in order: H for height, W for width and, if it has them,
        C for channels and N for a batch.
        """
        pixels = as_pixels(img_tensor, dataformats)
        columns, png = min(len(pixels), _IMAGES_IN_A_ROW), io.BytesIO()
        grid = grid_of(pixels, columns, -(-len(pixels) // columns))
        grid.save(png, "PNG")
        image = Summary.Image(
            height=grid.height,
            width=grid.width,
            colorspace=pixels.shape[-1],
            encoded_image_string=png.getvalue(),
        )
        self._add(tag, global_step, walltime, image=image)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one grid. The arguments are those of `add_image`."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: int | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a figure of Matplotlib, or a list of them, and with `close` close it."""
        from matplotlib import pyplot

        images = []
        for each in figure if isinstance(figure, list) else [figure]:
            png = io.BytesIO()
            each.savefig(png, format="png")
            images.append(np.asarray(Image.open(png).convert("RGB")))
            if close:
                pyplot.close(each)
        self.add_image(tag, np.stack(images), global_step, walltime, "NHWC")

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log one channel of sound, with `sample_rate` samples a second that run from -1 to 1."""
        samples, content = np.atleast_1d(as_array(snd_tensor).squeeze()), io.BytesIO()
        if samples.ndim != 1:
            raise ValueError(f"add_audio: expected one channel, got shape {list(samples.shape)}")
        with wave.open(content, "wb") as file:
            file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
            file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
        audio = Summary.Audio(
            sample_rate=sample_rate,
            num_channels=1,
            length_frames=len(samples),
            encoded_audio_string=content.getvalue(),
            content_type="audio/wav",
        )
        self._add(tag, global_step, walltime, audio=audio)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall, for binary `labels` and the chances predicted for them.

        The curve has `num_thresholds` points, evenly from 0 to 1. `weights` is a vector of how much
        each prediction counts.
        """
        steps = np.floor(as_array(predictions) * (num_thresholds - 1)).astype(int).ravel()
        truth, scale = as_array(labels).ravel() * 1.0, 1 if weights is None else as_array(weights)
        right, wrong = (
            np.bincount(steps, share * scale, num_thresholds)[::-1].cumsum()[::-1]
            for share in (truth, 1 - truth)
        )
        rates = right / np.maximum(right + wrong, 1e-7), right / max(right[0], 1e-7)
        rows = np.stack([right, wrong, wrong[0] - wrong, right[0] - right, *rates], dtype="f")
        metadata = curve_metadata.create_summary_metadata("", "", num_thresholds)
        self._add(tag, global_step, walltime, metadata=metadata, tensor=make_tensor_proto(rows))

    def add_embedding(
        self,
        mat: Any,
        metadata: Sequence[Any] | Tensor | None = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log the rows of the matrix `mat` for the projector.

        `metadata` has a label for each row, and `label_img` an image (NCHW). With
        `metadata_header`, which names the columns, each label is a list with a value for each of
        those.
        """
        rows, step = as_array(mat), f"{global_step or 0:05}"
        if rows.ndim != 2 or any(
            x is not None and len(x) != len(rows) for x in (metadata, label_img)
        ):
            raise ValueError("add_embedding: expected a matrix, and a label or image for each row")
        folder = Path(step, tag.replace("%", "%25").replace("/", "%2f").replace("\\", "%5c"))
        root = Path(self.log_dir)
        (root / folder).mkdir(parents=True, exist_ok=True)
        entry = self._projector.embeddings.add(
            tensor_name=f"{tag}:{step}", tensor_path=str(folder / "tensors.tsv")
        )
        np.savetxt(root / entry.tensor_path, rows, "%.9g", "\t")
        if metadata is not None:
            labels = metadata.tolist() if isinstance(metadata, Tensor) else metadata
            table = [metadata_header, *labels] if metadata_header else [[each] for each in labels]
            cells = [[" ".join(str(cell).split()) for cell in row] for row in table]
            entry.metadata_path = str(folder / "metadata.tsv")
            text = "".join("\t".join(row) + "\n" for row in cells)
            (root / entry.metadata_path).write_text(text, encoding="utf-8")
        if label_img is not None:
            pixels, side = as_pixels(label_img, "NCHW"), int(np.ceil(len(rows) ** 0.5))
            entry.sprite.image_path = str(folder / "sprite.png")
            entry.sprite.single_image_dim.extend([pixels.shape[2], pixels.shape[1]])
            grid_of(pixels, side, side).save(root / entry.sprite.image_path)
        (root / "projector_config.pbtxt").write_text(str(self._projector), encoding="utf-8")

    def add_graph(self, model: Module, input_to_model: Any = ()) -> None:
        """Log the ops that `model` runs in evaluation mode, grouped by module.

        `input_to_model` is its one argument, or a list or tuple of them.
        """
        inputs = input_to_model if isinstance(input_to_model, list | tuple) else [input_to_model]
        self._write(None, None, graph_def=graph_of(model, inputs).SerializeToString())

    def flush(self) -> None:
        """Write the events that are waiting."""
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        """Write the events that are waiting and close the files. Logging more opens new ones."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
