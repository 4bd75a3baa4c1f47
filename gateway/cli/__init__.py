"""The `inbox-gateway` command.

Command modules import what they need inside each command, so that `--help` answers at once.
"""

import click

from gateway.cli.admin import COMMANDS
from gateway.cli.doctor import doctor
from gateway.cli.run import adopt, migrate, serve, work
from gateway.cli.send import send
from gateway.cli.setup import check, init, providers
from gateway.cli.up import up
from inbox.errors import InboxError
from inbox.text import printable


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except InboxError as error:
            raise click.ClickException(printable(str(error), keep="\n")) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="inbox-gateway")
def main() -> None:
    """Receive webhooks, commit them to Postgres and deliver them to your services."""


main.add_command(up)
main.add_command(init)
main.add_command(check)
main.add_command(send)
main.add_command(providers)
main.add_command(migrate)
main.add_command(serve)
main.add_command(work)
main.add_command(adopt)
main.add_command(doctor)
for command in COMMANDS:
    main.add_command(command)
