"""The results: immutable, picklable and indexed like their batch."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from batchpca import libraries
from batchpca.alignment import signs_along_batch, signs_towards
from batchpca.arguments import check_choice, check_flag, is_integer
from batchpca.arrays import Array, move, namespace
from batchpca.batches.groups import Groups
from batchpca.batches.one_table import OneTable
from batchpca.batches.table_list import TableList
from batchpca.foreign import as_cupy_array, holds_exactly, host_kind_of, is_on_device
from batchpca.frames import Names, Wanted, places_among, places_of, read_frame
from batchpca.inputs import is_list_of
from batchpca.numerics.model import Fit, scales
from batchpca.origin import Origin, origin_of, read_array
from batchpca.projection import Projection
from batchpca.tidy import PER_COMPONENT, tidy_frame
from batchpca_kernels.records import Operation

# Its keyword would take three times as long.
_set_writeable: Any = np.ndarray.setflags


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value


def _as_key(key: Any) -> Any:
    if is_on_device(key):
        return as_cupy_array(key, "the index")
    # NumPy would take a tensor of one entry for an integer.
    return np.asarray(key) if host_kind_of(key) else key


def _selected_labels(index: Any, shape: tuple[int, ...], keys: tuple[Any, ...]) -> Any:
    if not shape or isinstance(index, np.ndarray):
        return np.asarray(index)[keys]
    is_one = len(keys) == 1 and is_integer(keys[0])
    return libraries.take(index, keys[0] if is_one else np.arange(shape[0])[keys])


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class _Result:
    status: Array
    """`(...)`: 0, or the `Status` that says why the item is NaN."""
    backend: str
    """"cpu" or "cuda"."""

    _native: dict[str, Any]
    """The fields as NumPy or CuPy arrays, whatever kind the caller gets."""
    _origin: Origin

    _PER_COMPONENT: ClassVar[tuple[str, ...]] = ()

    def __init__(self, origin: Origin, fields: dict[str, Any]) -> None:
        self.__setstate__((origin.without_rows(), fields))

    def __getstate__(self) -> tuple[Origin, dict[str, Any]]:
        return self._origin, self._native

    def __setstate__(self, state: tuple[Origin, dict[str, Any]]) -> None:
        origin, fields = state
        vars(self).update(fields, _native=fields, _origin=origin)
        if origin.device is None:
            for value in fields.values():
                if type(value) is np.ndarray:
                    _set_writeable(value, False)
            if origin.kind:
                for name, value in fields.items():
                    is_number = name != "index" or holds_exactly(value, origin.kind)
                    if is_number and hasattr(value, "shape") and not name.startswith("_"):
                        vars(self)[name] = origin.export(value)
            return
        # Unpickled arrays may be on another device, and a caller's stream may not last.
        vars(self)["_origin"] = origin_of(None, fields["status"])._replace(kind=origin.kind)
        for name, value in fields.items():
            if is_on_device(value) and not name.startswith("_"):
                vars(self)[name] = origin.export(value)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch; empty for a single problem."""
        return tuple(self.status.shape)

    @property
    def valid(self) -> Array:
        """`(...)`: whether each item has a result."""
        with self._origin.working():
            return self._origin.export(self._native["status"] == 0)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This result is for a single problem, so it has no items.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        """Select items, as NumPy would from an array of the batch's shape."""
        with self._origin.working():
            keys = key if isinstance(key, tuple) else (key,)
            keys = tuple(map(_as_key, keys))
            # This refuses a key beyond the batch axes, or out of range, where CuPy would wrap.
            on_host = [k.get() if is_on_device(k) else k for k in keys]
            np.broadcast_to(False, self.shape)[tuple(on_host)]
            fields = fields_of(self)
            for name, value in fields.items():
                if name == "index" and value is not None and not is_on_device(value):
                    fields[name] = _selected_labels(value, self.shape, tuple(on_host))
                elif hasattr(value, "shape"):
                    fields[name] = value[(*keys, *[slice(None)] * (value.ndim - len(self.shape)))]
            if "n_components" in fields:
                xp = namespace(self._native["status"])
                counts = fields["n_components"] = xp.asarray(fields["n_components"])
                if counts.size:
                    kept = (*[slice(None)] * counts.ndim, slice(int(counts.max())))
                    fields |= {
                        name: fields[name][kept]
                        for name in self._PER_COMPONENT
                        if fields[name] is not None
                    }
            return type(self)(self._origin, fields)

    def _describe(self) -> dict[str, str]:
        return {}

    def __repr__(self) -> str:
        parts = {"shape": str(self.shape)} if self.shape else {}
        with self._origin.working():
            parts |= self._describe()
            if invalid := int((self._native["status"] != 0).sum()):
                parts["invalid"] = str(invalid)
        parts["backend"] = repr(self.backend)
        return f"{type(self).__name__}({', '.join(map('='.join, parts.items()))})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class QualityCurve(_Result):
    """The metrics for every number of components: entry j is for k = j + 1."""

    cumulative_ratio: Array
    """`(..., p)`."""
    noise_variance: Array
    """`(..., p)`."""

    def _describe(self) -> dict[str, str]:
        return {"length": str(self.cumulative_ratio.shape[-1])}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class QualityMetrics(_Result):
    """How much of each item's variance its first k components explain.

    Where k differs by item, arrays are as wide as the largest k and padded with zeros; the
    cumulative ratio stays at its last value.
    """

    explained_variance: Array
    """`(..., k)`: the largest eigenvalues."""
    explained_variance_ratio: Array
    """`(..., k)`: their shares of the total variance."""
    cumulative_ratio: Array
    """`(..., k)`."""
    noise_variance: Array
    """`(...)`: the mean of the other p - k eigenvalues, and 0 when there are none."""
    total_variance: Array
    """`(...)`."""
    n_components: Array
    """`(...)`: each item's k."""
    index: Array | None
    """`(...)`: each group's label, the number or label of each window's last row, or the pandas
    index of a frame of spectra; else None."""

    _PER_COMPONENT: ClassVar[tuple[str, ...]] = PER_COMPONENT

    _ROWS_PER: ClassVar[tuple[str, ...]] = ("component", "item")

    def to_frame(self, per: str = "component") -> Any:
        """Return a tidy data frame, of the input's library or else of pandas.

        Parameters
        ----------
        per : {"component", "item", "feature"}
            What has a row. Each component that an item keeps has its metrics and, for a
            `PCAResult`, a column of loadings for each feature. Each item has its k and the ratio
            that it reaches. Each feature of a `PCAResult` has its mean, scale and loadings.
        """
        check_choice(per, "per", self._ROWS_PER)
        with self._origin.working():
            fields = {name: move(array, np) for name, array in self._tabulated(per).items()}
            index = self._native["index"]
            index = move(index, np) if is_on_device(index) else index
        return tidy_frame(fields, self.shape, index, self._origin.heading, per)

    def _tabulated(self, per: str) -> dict[str, Array]:
        left_out = ("index", "eigenvalues", "components" if per == "item" else "")
        return {
            name: value
            for name, value in self._native.items()
            if hasattr(value, "shape") and name not in left_out and not name.startswith("_")
        }

    def _describe(self) -> dict[str, str]:
        width = self.explained_variance.shape[-1]
        fewest = int(self._native["n_components"].min()) if math.prod(self.shape) else width
        parts = {"n_components": str(width) if fewest == width else f"{fewest}..{width}"}
        if not self.shape:
            ratios = [
                f"{ratio:.4g}" for ratio in self._native["explained_variance_ratio"][:5].tolist()
            ]
            parts["explained_variance_ratio"] = f"[{', '.join(ratios + ['...'] * (width > 5))}]"
            parts["noise_variance"] = format(float(self._native["noise_variance"]), ".4g")
        return parts


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class PCAResult(QualityMetrics):
    """Principal components with their quality metrics.

    The methods take `(m, p)` rows for every item, `(..., m, p)` rows item by item, or a list
    with one table for each item, which gives a list. A batch stands for each item's own rows.
    A row with a NaN gives NaN. A frame's columns are matched by name, and the answer is an array.
    """

    components: Array
    """`(..., k, p)`: rows of unit length, whose largest entry is positive unless `aligned`."""
    eigenvalues: Array | None
    """`(..., p)`; None when k was a positive integer, unless `keep_spectrum` was set."""
    n_samples: Array | None
    """`(...)`: the rows, or the sum of their weights; None for matrices that came without it."""
    # These stay in float64, or rounding a large column would swamp the small ones in the methods.
    _components: Array | None
    """None where `components` is float64."""
    _mean: Array
    _mean_low: Array | None
    """What the mean lacks of the digits of 64-bit integers; None for rows that have no more."""
    _deviations: Array
    _standardized: bool
    _is_grouped: bool
    _round_off: float
    """The relative round-off in the covariances, from the solver and from the stored input."""

    _PER_COMPONENT: ClassVar[tuple[str, ...]] = (
        *QualityMetrics._PER_COMPONENT,
        "components",
        "_components",
    )

    _ROWS_PER: ClassVar[tuple[str, ...]] = (*QualityMetrics._ROWS_PER, "feature")

    @property
    def feature_names(self) -> Names | None:
        """The names of a frame's columns, in the order of `components`; None for arrays."""
        return self._origin.names

    @functools.cached_property
    def mean(self) -> Array:
        """`(..., p)`: what is subtracted from each column."""
        with self._origin.working():
            return self._published(self._mean)

    @functools.cached_property
    def scale(self) -> Array:
        """`(..., p)`: what each column is then divided by."""
        with self._origin.working():
            return self._published(scales(self._deviations, self._standardized))

    def _published(self, numbers: Array) -> Array:
        numbers = numbers.astype(self._native["components"].dtype, copy=False)
        return self._origin.export(_frozen(numbers))

    def _tabulated(self, per: str) -> dict[str, Array]:
        fields = super()._tabulated(per)
        if per == "feature":
            dtype, scale = fields["components"].dtype, scales(self._deviations, self._standardized)
            fields |= {"mean": self._mean.astype(dtype), "scale": scale.astype(dtype)}
        return fields

    def _describe(self) -> dict[str, str]:
        return {"n_features": str(self.components.shape[-1])} | super()._describe()

    def _apply(self, data: Any, operation: Operation, whiten: bool = False) -> Any:
        result = self
        if type(data) is not np.ndarray:
            if self.feature_names and operation != Operation.ROWS:
                data = _with_columns(data, self.feature_names)
            index = self._native["index"]
            is_labelled = isinstance(data, Groups) and self.shape and index is not None
            if is_labelled and (places := places_among(index, data.index())):
                result = self[places]
        projections = vars(result).setdefault("_projections", {})
        if (projection := projections.get((operation, whiten))) is None:
            fit, round_off = fit_of(result)
            projection = Projection(fit, operation, whiten, self._standardized, round_off)
            projections[operation, whiten] = projection
        return projection.apply(data, self._origin)

    def aligned(self, reference: Any = None) -> Self:
        """Return the result with signs that do not flip from item to item.

        No component then points against the same one of the valid item before it, along the last
        batch axis. With a `reference`, which is a result or components `(k, p)` or `(..., k, p)`,
        none points against the reference's.
        """
        with self._origin.working():
            fields = fields_of(self)
            components = fields["components"]
            if reference is not None:
                signs = signs_towards(components, self._checked_reference(reference))
            elif self.shape:
                signs = signs_along_batch(components)
            else:
                return self
            for name in ("components", "_components"):
                if fields[name] is not None:
                    # Adding zero turns -0.0 into 0.0.
                    fields[name] = fields[name] * signs[..., None].astype(fields[name].dtype)
                    fields[name] += 0
            return type(self)(self._origin, fields)

    def _checked_reference(self, reference: Any) -> Array:
        components = self._native["components"]
        names, p = self.feature_names, components.shape[-1]
        if isinstance(reference, PCAResult):
            rows, theirs = reference._native["components"], reference.feature_names
            if names and theirs and (places := places_of(names, theirs, "reference")):
                rows = rows[..., places]
            if self._is_grouped and reference._is_grouped and self.shape and reference.shape:
                places = places_among(reference._native["index"], self._native["index"])
                rows = rows[places] if places else rows
        else:
            rows = read_array(reference, "reference", Wanted(names))[0]
        leading = rows.shape[:-2]
        sizes = zip(leading[::-1], self.shape[::-1], strict=False)
        fits = len(leading) <= len(self.shape) and all(size in (1, own) for size, own in sizes)
        if rows.ndim < 2 or rows.shape[-1] != p or not fits:
            raise ValueError(
                f"reference has shape {rows.shape}; it must hold components, (k, {p}), for all "
                f"items or for each of the shape {self.shape}."
            )
        return move(rows, namespace(components))

    def transform(self, X: Any, whiten: bool = False) -> Array:
        """Return the scores of the rows, `(..., m, k)`.

        With `whiten`, each score has variance 1; that of a component at round-off level is 0.
        """
        return self._apply(X, Operation.SCORES, check_flag(whiten, "whiten"))

    def inverse_transform(self, Z: Any) -> Array:
        """Return the rows, `(..., m, p)`, that have the unwhitened scores `Z`."""
        return self._apply(Z, Operation.ROWS)

    def reconstruction_error(self, X: Any) -> Array:
        """Return each row's squared distance, `(..., m)`, from its reconstruction, in X's units."""
        return self._apply(X, Operation.ERRORS)

    def score_samples(self, X: Any) -> Array:
        """Return the log-likelihood, `(..., m)`, of each row once it is centred and scaled.

        The model is Gaussian, with the explained variances on the kept axes and the noise
        variance on the rest. A variance below round-off level counts as that level.
        """
        return self._apply(X, Operation.LIKELIHOODS)


def fields_of(result: _Result) -> dict[str, Any]:
    """Return what makes a result, with NumPy's or CuPy's arrays."""
    return dict(result._native)


def fit_of(result: PCAResult) -> tuple[Fit, float]:
    """Return the arrays that the methods use, and the relative round-off of the covariances."""
    native, mean, low = result._native, result._mean, result._mean_low
    fit = Fit(
        native["components"] if result._components is None else result._components,
        mean,
        result._deviations,
        native["explained_variance"],
        native["noise_variance"],
        native["n_components"],
        mean[..., :0] if low is None else low,
    )
    return fit, result._round_off


def _with_columns(data: Any, names: Names) -> Any:
    """Return the columns with these names, of whatever rows have names for theirs."""
    if isinstance(data, OneTable):
        return data.with_columns(names)
    if is_list_of(data, 2):
        return TableList(data, "X", names)
    if libraries.is_pandas(data, "Series"):
        return _with_columns(data.to_frame().T.infer_objects(), names)[0]
    read = read_frame(data, "X", Wanted(names))
    return read[0] if read else data
