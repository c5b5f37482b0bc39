"""Running the methods of a `PCAResult`."""

import math
from typing import Any, NamedTuple

import numpy as np

from batchpca import progress, threads
from batchpca.arrays import Array, move, namespace, per_item
from batchpca.backends.dispatch import Dispatcher
from batchpca.backends.protocol import Backend, Engine, Job
from batchpca.batches.base import Batch, ReadPart
from batchpca.batches.sparse import as_csr
from batchpca.batches.table_list import TableList
from batchpca.extras import require
from batchpca.inputs import as_real_array, is_dask, is_list_of, is_sparse
from batchpca.numerics.model import Fit, model_for
from batchpca.numerics.moments import difference, may_hide_digits
from batchpca.numerics.sparse_table import SparseTable, shifted
from batchpca.numerics.tile import spans_of
from batchpca.origin import Origin, origin_of
from batchpca.outputs import allocate
from batchpca.pairing import Pairing, Piece, is_long
from batchpca.plans import plan_for
from batchpca.precision import choose_precision, natural_dtype
from batchpca_kernels.records import Model, Operation

_FEW_ENTRIES = 2**20
_MOST_KEPT_PARTS = 16
_DENSE_ENTRIES = 2**22


class _Few(NamedTuple):
    """The plan for a small table for each item."""

    job: Job
    backend: Backend
    flat_shape: tuple[int, int, int]
    shape: tuple[int, ...]


class Projection:
    """One operation of `fit`, whose arrays have the batch's leading axes."""

    def __init__(
        self, fit: Fit, operation: Operation, whiten: bool, standardized: bool, round_off: float
    ) -> None:
        self._fit, self._operation = fit, operation
        self._model_options = operation, whiten, standardized, round_off
        self._kept_model: tuple[Fit, Model] | None = None
        """All the PCAs along one axis, and their model, once a small job has needed them."""
        # Nothing is kept for a fit on a device.
        self._signature = None
        if type(fit.components) is np.ndarray:
            self._signature = fit.components.shape, fit.explained.dtype, operation
        self.shape, (self._k, self._p) = fit.components.shape[:-2], fit.components.shape[-2:]
        self._pairing = Pairing(fit, operation)

    def apply(self, data: Any, own: Origin) -> Any:
        """Apply the fit, which came from `own`, to `data`."""
        if type(data) is np.ndarray:
            if self._signature and (small := self._apply_to_few(data)) is not None:
                return small
        else:
            if is_sparse(data):
                return self._apply_to_sparse(as_csr(data, self._pairing.name), own)
            if is_dask(data):
                return require("batchpca.distributed", "dask").project(self, data)
            data = data.as_batch() if hasattr(type(data), "as_batch") else data
        if isinstance(data, Batch) and self._operation == Operation.ROWS:
            raise TypeError(f"Z must hold scores, and {data!r} has none.")
        tables = data if isinstance(data, Batch) else None
        if is_list_of(data, 2):
            tables = TableList(data, self._pairing.name)
        if tables:
            # This refuses a batch that keeps no rows.
            tables.row_parts()
        sample = tables.sample if tables else as_real_array(data, self._pairing.name)
        self._check_columns(sample)
        components, input_dtype = self._fit.components, tables.dtype if tables else sample.dtype
        dtype = self._dtype_for(input_dtype)
        located = components if namespace(sample) is np else sample
        if namespace(components) is not np and located.device != components.device:
            raise ValueError(
                f"{self._pairing.name} is on another GPU than the result; move it there."
            )
        origin = tables.origin if tables else origin_of(data, sample)
        with (own if origin.device is None else origin).working():
            result, pieces = (
                self._pairing.of_batch(tables, dtype)
                if tables
                else self._pairing.of_array(sample, dtype)
            )
            parts = [piece.part for piece in pieces]
            signature = None
            if self._signature and len(parts) <= _MOST_KEPT_PARTS:
                signature = self._signature, input_dtype, *[part.outline() for part in parts]
            dispatcher = plan_for(Projection._dispatch, (self, parts, input_dtype), signature)
            backend = dispatcher.beside(located)
            for piece, job in zip(pieces, dispatcher.jobs, strict=True):
                if piece.out.size:
                    self._run(piece, backend.engine(job, sample))
            origin.finish_reading()
            if isinstance(result, list):
                return list(map(origin.export, result))
            return origin.export(result[()])

    def _dtype_for(self, input_dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(natural_dtype(input_dtype), self._fit.explained.dtype)

    def _dispatch(self, parts: list[ReadPart], dtype: np.dtype[Any]) -> Dispatcher:
        precision = choose_precision(self._fit.components.dtype, self._dtype_for(dtype))
        return Dispatcher([Job("rows", part, dtype, precision, self._p, self._k) for part in parts])

    def _plan_few(self, rows: Array) -> _Few | None:
        """Return a plan if these are a small table for each item, and else None."""
        self._check_columns(as_real_array(rows, self._pairing.name))
        is_matched = rows.shape[:-2] == self.shape and rows.ndim <= 3
        if not is_matched or not rows.size or not self._k:
            return None
        (count,), m = self.shape or (1,), math.prod(rows.shape[-2:-1])
        if is_long(count, m, self._p) or count * max(m, self._k) * self._p > _FEW_ENTRIES:
            return None
        part = ReadPart(count, (m, rows.shape[-1]), rows.__getitem__, True)
        dispatcher = self._dispatch([part], rows.dtype)
        shape = rows.shape[:-1] + self._pairing.last_axis
        return _Few(
            dispatcher.jobs[0], dispatcher.beside(rows), (count, m, self._pairing.columns), shape
        )

    def _apply_to_few(self, rows: Array) -> Array:
        """Do what `apply` does with a plan and a model that are kept, or return None."""
        signature = self._signature, rows.shape, rows.dtype
        plan = plan_for(Projection._plan_few, (self, rows), signature)
        if plan is None:
            return None
        if self._kept_model is None:
            fit = self._fit if self.shape else Fit._make([array[None] for array in self._fit])
            self._kept_model = fit, progress.step(threads.quietly, self._make_model, fit)
        (fit, model), engine = self._kept_model, plan.backend.engine(plan.job, rows)
        tables = rows if self.shape else rows.reshape(1, -1, rows.shape[-1])
        out = np.empty(plan.flat_shape, plan.job.precision.dtype)
        if engine.is_one_call:
            threads.quietly(self._project, engine, tables, model, fit.mean_low, out)
        else:

            def work(span: slice) -> None:
                own = Model._make([per_item(array, span) for array in model])
                self._project(engine, tables[span], own, fit.mean_low[span], out[span])

            engine.for_each_tile(work)
        return out.reshape(plan.shape) if plan.shape else out[0, 0, 0]

    def _make_model(self, fit: Fit) -> Model:
        return model_for(fit, *self._model_options)

    def _project(self, engine: Engine, rows: Array, model: Model, low: Array, out: Array) -> None:
        if self._operation != Operation.ROWS and may_hide_digits(model.mean, rows.dtype):
            # Count from a number near the mean that both dtypes hold, before any digit is lost.
            origin = _in_dtype(model.mean, rows.dtype)
            rows, mean = difference(rows, origin[:, None]), model.mean - origin.astype(float)
            model = model._replace(mean=mean + low if low.size else mean)
        engine.project(rows, model, self._operation, out)

    def _apply_to_sparse(self, matrix: Any, own: Origin) -> Array:
        self._check_columns(matrix)
        xp, (n, p), fit = namespace(matrix.data), matrix.shape, self._fit
        with origin_of(None, matrix.data).working():
            if self._operation != Operation.SCORES or fit.components.ndim > 2 or not n:
                spans = spans_of(n, max(1, _DENSE_ENTRIES // p)) or [slice(0, 0)]
                parts = [self.apply(matrix[span].toarray(), own) for span in spans]
                return xp.concatenate(parts, axis=-2 if self._pairing.last_axis else -1)
            with np.errstate(all="ignore"):
                model = self._make_model(Fit._make([move(array[None], xp) for array in fit]))
                columns = (model.components / model.scale[:, None] * model.weights[:, :, None])[
                    0
                ].T.copy()
            table = SparseTable(matrix)
            shift = table.usual_row()
            centre = (model.mean - shift) @ columns
            out = allocate(xp, (n, self._k), self._dtype_for(matrix.dtype))

            def work(span: slice) -> None:
                for rows in spans[span]:
                    out[rows] = shifted(table.chunk(rows), shift) @ columns - centre

            spans = table.spans()
            threads.for_each_span(work, len(spans), 1, threads.get_num_threads() if xp is np else 1)
            return out

    def _check_columns(self, rows: Array) -> None:
        expected, unit = (
            (self._k, "components") if self._operation == Operation.ROWS else (self._p, "features")
        )
        if not len(rows.shape) or rows.shape[-1] != expected:
            raise ValueError(
                f"{self._pairing.name} has shape {rows.shape}; its last axis must have length "
                f"{expected}, the number of {unit}."
            )

    def _run(self, piece: Piece, engine: Engine) -> None:
        xp, home = engine.xp, namespace(piece.out)

        def work(span: slice) -> None:
            fit = Fit._make([move(array, xp) for array in piece.fit(span)])
            target = piece.out[span]
            window = target if xp is home else xp.empty(target.shape, target.dtype)
            rows = move(piece.part.read(span), xp)
            self._project(engine, rows, self._make_model(fit), fit.mean_low, window)
            if window is not target:
                engine.deliver({"out": window}, lambda arrays: np.copyto(target, arrays["out"]))

        engine.for_each_tile(work)


def _in_dtype(mean: Array, dtype: np.dtype[Any]) -> Array:
    xp = namespace(mean)
    mean = xp.where(xp.isfinite(mean), mean, 0.0)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        mean = xp.clip(mean, float(limits.min), math.nextafter(float(limits.max), 0))
    return mean.astype(dtype)
