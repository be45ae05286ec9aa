"""Spark ML parameters under Horovod's names, each with its getter and setter."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pyspark.ml.param import Param, Params

from daybreak.config.section import suggestion
from daybreak.errors import PermanentError


class ParameterError(PermanentError, ValueError):
    """A ValueError too, which is what callers of Horovod's estimator catch."""


class Spec(NamedTuple):
    doc: str
    default: Any = None
    accessors: tuple[str, ...] = ()
    """What follows `get` and `set`, where that is not simply the name in camel case."""
    only: tuple[Any, ...] | None = None
    """For one that is not honoured: the values, besides None, that ask for nothing. Its `doc` then says why."""


class Declared(Params):
    """A subclass lists its parameters in `SPECS`."""

    SPECS: ClassVar[Mapping[str, Spec]] = {}

    def __init_subclass__(cls) -> None:
        for name, spec in cls.SPECS.items():
            setattr(cls, name, Param(Params._dummy(), name, spec.doc))
            for accessor in ("".join(word[0].upper() + word[1:] for word in name.split("_")), *spec.accessors):
                setattr(cls, f"get{accessor}", getattr(cls, f"get{accessor}", _getter(name)))
                setattr(cls, f"set{accessor}", _setter(name))

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**{name: spec.default for name, spec in self.SPECS.items()})
        self.setParams(**values)

    def setParams(self, **values: Any) -> Self:  # noqa: N802 - Spark's name
        self._require_honoured(values)
        self._set(**values)
        return self

    def _values(self) -> dict[str, Any]:
        """Spark's parameter maps go round the setters, so the check is made again. None stands for the default."""
        values = {name: self.getOrDefault(name) for name in self.SPECS}
        self._require_honoured(values)
        return {name: self.SPECS[name].default if value is None else value for name, value in values.items()}

    def _require_honoured(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name not in self.SPECS:
                raise ParameterError(f"{type(self).__name__} has no parameter {name!r}.{suggestion(name, self.SPECS)}")
            spec = self.SPECS[name]
            if spec.only is not None and value is not None and value not in spec.only:
                raise ParameterError(f"{name}={value!r:.60} is not supported. {spec.doc} Leave it out.")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _getter(name: str) -> Callable[[Declared], Any]:
    return lambda stage: stage.getOrDefault(name)


def _setter(name: str) -> Callable[[Declared, Any], Declared]:
    return lambda stage, value: stage.setParams(**{name: value})
