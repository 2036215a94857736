"""The hooks through which plugins, the built-in ones too, extend sid-index."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from itertools import chain, count
from typing import Any, TypeVar

import pluggy

PROJECT = "sid_index"  # also the name of the entry-point group
hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)
_Function = TypeVar("_Function", bound=Callable[..., Any])

_BUILT_IN = {
    "estimators": "sid_index.dimension.built_in",
    "spanners": "sid_index.dimension.built_in",
    "hosts": "sid_index.hosts.built_in",
}


class PluginError(RuntimeError):
    """A plugin failed to load, or broke its contract."""


def gives_dimension(estimator: _Function) -> _Function:
    """Mark an estimator's values as dimensions. Unmarked, they only indicate high or low."""
    estimator.__dict__["gives_dimension"] = True
    return estimator


class _Specifications:
    @_hookspec
    def sid_index_estimators(self) -> Mapping[str, Callable[..., Any]] | None:
        """Estimators by name. Each maps a `Neighbourhood` to one value per row."""

    @_hookspec
    def sid_index_spanners(self) -> Mapping[str, Callable[..., Any]] | None:
        """Spanners by name. Each maps a `Neighbourhood` to a sparse matrix of edge lengths."""

    @_hookspec
    def sid_index_hosts(self) -> Mapping[str, Any] | None:
        """Host adapters by name. Each translates between one kind of index and plain arrays."""


@dataclass(frozen=True)
class Provided:
    """One thing that a hook returned, and the plugin that it came from."""

    value: Any
    plugin: str
    name: str
    built_in: bool

    def call(self, *arguments: Any, **options: Any) -> Any:
        """Call the value. If a third party's code fails, the error names its plugin."""
        try:
            return self.value(*arguments, **options)
        except Exception as error:
            if self.built_in:
                raise
            raise self.fault(f"raised {error!r}") from error

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Refuse an option that the value does not take, before any long work starts."""
        if not options:
            return
        signature = inspect.signature(self.value)
        try:
            signature.bind(None, **options)
        except TypeError as error:
            known = list(signature.parameters)[1:]
            raise TypeError(f"{self.name!r} {error}. Its options are {known}.") from None

    def fault(self, what: str) -> PluginError:
        return PluginError(
            f"{self.name!r}, from the plugin {self.plugin!r}, {what}. "
            "Repair the plugin, or choose another."
        )


_failures: dict[str, str] = {}


def _record_failure(plugin: str, error: Exception) -> None:
    if plugin not in _failures:
        _failures[plugin] = f"The plugin {plugin!r} failed to load ({error!r})."
        logging.getLogger(PROJECT).error("%s Repair or uninstall it.", _failures[plugin])


@cache
def _manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(_Specifications)
    # One by one, where pluggy's own loader would stop at the first broken plugin.
    for entry in entry_points(group=PROJECT):
        try:
            _add(manager, entry.load(), entry.name)
        except Exception as error:
            _record_failure(entry.name, error)
    return manager


def _add(manager: pluggy.PluginManager, plugin: object, name: str) -> None:
    """Register a plugin, unless it offers nothing: pluggy would pass over a misspelt hook."""
    known = [hook for hook in vars(_Specifications) if hook.startswith(PROJECT)]
    marked = [each for each in dir(plugin) if manager.parse_hookimpl_opts(plugin, each)]
    if not marked or not set(marked) <= set(known):
        raise PluginError(
            f"The plugin {name!r} marks {marked or 'no function'} with @sid_index.hookimpl. "
            f"A plugin is a module or object that marks one or more of {known}."
        )
    if manager.has_plugin(name):
        manager.unregister(name=name)
    manager.register(plugin, name)


def register(plugin: object, name: str | None = None) -> None:
    """Add a module or object whose functions are marked with `hookimpl`.

    Given a `name`, it replaces the plugin of that name. Without, it is named after its module
    or class.
    """
    manager = _manager()
    _add(manager, plugin, name or manager.get_name(plugin) or _free_name(manager, plugin))


def _free_name(manager: pluggy.PluginManager, plugin: object) -> str:
    plain = str(getattr(plugin, "__name__", type(plugin).__name__))
    names = chain([plain], (f"{plain} {number}" for number in count(2)))
    return next(name for name in names if not manager.has_plugin(name))


def unregister(plugin: object) -> None:
    _manager().unregister(plugin)


def installed(kind: str) -> dict[str, Provided]:
    """All "estimators", "spanners" or "hosts". Of one name, a built-in wins, or else the latest."""
    manager, built_in = _manager(), import_module(_BUILT_IN[kind])
    if not manager.is_registered(built_in):
        manager.register(built_in)
    hooks = getattr(manager.hook, f"{PROJECT}_{kind}").get_hookimpls()
    found: dict[str, Provided] = {}
    for hook in sorted(hooks, key=lambda hook: hook.plugin is built_in)[::-1]:
        try:
            for name, value in (hook.function() or {}).items():
                provided = Provided(value, hook.plugin_name, name, hook.plugin is built_in)
                found.setdefault(name, provided)
        except Exception as error:
            _record_failure(hook.plugin_name, error)
    return found


def find(kind: str, name: str) -> Provided:
    available = installed(kind)
    if name not in available:
        raise ValueError(
            f"No installed plugin provides {name!r} among its {kind}. Choose from "
            f"{sorted(available)}, or install the plugin that has it. "
            + " ".join(_failures.values())
        )
    return available[name]
