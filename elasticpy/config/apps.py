"""The app that a command works with."""

from elasticpy.app import App
from elasticpy.config.imports import find_attribute, find_module
from elasticpy.errors import ConfigError


def load_app(path: str) -> App:
    """`module:attr`, looked up from the current folder too. `attr` defaults to `app`."""
    name, _, attribute = path.strip().partition(":")
    attribute = attribute or "app"
    if name.endswith(".py") or "/" in name:
        dotted = name.removesuffix(".py").strip("./").replace("/", ".")
        example = "jobs" if name.startswith(("/", "..")) else dotted
        raise ConfigError(
            f"--app takes a module, not the file {name!r}. From the folder that you import it "
            f"from, write --app {example}:{attribute}."
        )
    module = find_module(name)
    apps = [f"{name}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
    fix = f"Write --app {' or '.join(apps)}." if apps else f"Define `app = App()` in {name}."
    try:
        found = find_attribute(module, attribute)
    except ConfigError:
        file = getattr(module, "__file__", None) or "a folder with no __init__.py"
        raise ConfigError(f"The module {name!r} ({file}) has no {attribute!r}. {fix}") from None
    if not isinstance(found, App):
        kind = f"{type(found).__module__}.{type(found).__name__}".removeprefix("builtins.")
        raise ConfigError(f"{name}:{attribute} is a {kind}, not an elasticpy App. {fix}")
    return found
