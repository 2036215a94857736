"""Every engine, under the name that saved files know it by. Each is imported when it is needed."""

from pkgutil import resolve_name

from sid_index.engines.protocol import Engine

ENGINES = {
    "graph": "sid_index.engines.graph:GraphEngine",
    "host": "sid_index.steering.engine:HostEngine",
}


def engine_named(name: str) -> type[Engine]:
    if name not in ENGINES:
        raise ValueError(
            f"The engine {name!r} is not one of {sorted(ENGINES)}. "
            "Upgrade sid-index; if that does not help, the file is damaged."
        )
    kind: type[Engine] = resolve_name(ENGINES[name])
    return kind


def name_of(engine: Engine) -> str:
    kind = type(engine)
    return {path: name for name, path in ENGINES.items()}[f"{kind.__module__}:{kind.__name__}"]
