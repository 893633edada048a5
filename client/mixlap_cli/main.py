"""The `mixlap` command."""

from __future__ import annotations

import errno
import signal
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from mixlap_cli import collector, commands, exits


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # Caught here, so that it covers a command's imports too.
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            exits.stop("Interrupted.", exits.INTERRUPTED)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            exits.stop("The disk is full, so the report is not whole; make room for it.", exits.FAILED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="mixlap", message="mixlap %(version)s")
def cli() -> None:
    """Posterior means and sds, with error bounds, for linear inverse problems with an uncertain operator."""


for _module in iter_modules(commands.__path__):
    cli.add_command(getattr(import_module(f"{commands.__name__}.{_module.name}"), _module.name))


def main() -> None:
    # Termination unwinds as Ctrl-C does, which cancels a server's job and removes an unfinished file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    collector.spare_imports()
    cli(prog_name="mixlap")
