"""The `detr` command. Each subcommand imports its work only when run, so that help is instant."""

import click

from export.command import export_command
from model.console import start_logging
from service.commands.serve import serve_command


@click.group(
    context_settings={
        "show_default": True,
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
    }
)
@click.version_option(package_name="detr-service")
def detr() -> None:
    """Object detection with DETR, from labelled photos to a production endpoint."""
    start_logging()


for command in (serve_command, export_command):
    detr.add_command(command)
