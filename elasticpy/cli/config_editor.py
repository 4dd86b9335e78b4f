"""`config edit`: the typed text stays in its file until the registry has it."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from elasticpy.admin import Admin, ConcurrentEdit
from elasticpy.admin.configuring import ConfigChange
from elasticpy.cli.arguments import on_terminal
from elasticpy.cli.text import notice
from elasticpy.core.job import document
from elasticpy.errors import ConfigError, ElasticpyError

if TYPE_CHECKING:
    from elasticpy.app import App


def edit_until_stored(
    admin: Admin, job: str, app: "App | None", reason: str | None
) -> ConfigChange | None:
    """None if nothing was typed."""
    stored = admin.get_config(job)
    if stored.error:
        notice(f"The stored config is rejected: {stored.error}")
    # The editor may stay open for hours, and needs no session meanwhile.
    admin.close()
    original = stored.text.encode()
    handle, name = tempfile.mkstemp(prefix="elasticpy-config-", suffix=".yml")
    os.close(handle)
    draft = Path(name)
    draft.write_bytes(original)
    change = None
    try:
        while change is None:
            click.edit(filename=name)
            if _is_untouched(draft, original):
                break
            try:
                text = document.decode(draft.read_bytes())
                change = admin.apply_config(
                    job, text, replace=True, version=stored.version, app=app, reason=reason
                )
            except ConfigError as error:
                if not on_terminal():
                    raise
                notice(str(error))
                if not click.confirm("Edit it again?", default=True, err=True):
                    raise ConfigError("The config was not changed.") from None
    except (ElasticpyError, click.ClickException, click.Abort, KeyboardInterrupt) as error:
        if _is_untouched(draft, original):
            draft.unlink(missing_ok=True)
        else:
            step = "Compare it with `config get`" if isinstance(error, ConcurrentEdit) else "Fix it"
            again = f"elasticpy config apply {shlex.quote(job)} {shlex.quote(name)} --replace"
            notice(f"Your text is kept in {name}")
            notice(f"{step}, then run: {again}")
        raise
    draft.unlink(missing_ok=True)
    return change


def _is_untouched(draft: Path, original: bytes) -> bool:
    return not draft.exists() or draft.read_bytes() == original
