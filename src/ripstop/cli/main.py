"""The `ripstop` command: finds a subcommand, and imports only that one."""

import ast
import difflib
import gc
import importlib
import os
import pkgutil
from importlib import resources

import click
from click.shell_completion import CompletionItem

from ripstop import __version__
from ripstop.cli import commands


class LazyGroup(click.Group):
    """Imports on demand, so that the offline commands start fast and need no Linux."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(commands.__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        stubs = [_stub(name) for name in self.list_commands(ctx)]
        click.Group(commands=stubs).format_commands(ctx, formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        stubs = [_stub(name) for name in self.list_commands(ctx) if name.startswith(incomplete)]
        items = [CompletionItem(stub.name, help=stub.get_short_help_str()) for stub in stubs]
        return items + click.Command.shell_complete(self, ctx, incomplete)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            for near in difflib.get_close_matches(args[0], names, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)


def _stub(name: str) -> click.Command:
    """A command's name and help, read from its source: importing them all would load everything."""
    source = resources.files(commands).joinpath(f"{name.replace('-', '_')}.py").read_bytes()
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    command = next(function for function in functions if function.name == "command")
    return click.Command(name, help=ast.get_docstring(command))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ripstop")
@click.pass_context
def cli(context: click.Context) -> None:
    """Label-based networking and firewalling for Linux clusters.

    Exit status: 0 for success or allow; 1 for deny, a failed expectation or a difference;
    2 for bad input or usage.

    \b
    Examples:
      ripstop demo
      ripstop explain -f examples/shop shop/web shop/db tcp/5432
    """
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        context.color = False


def main() -> None:
    # Our objects mostly live long; by default the collector would walk them far too often.
    gc.set_threshold(20_000, 20, 100)
    cli(prog_name="ripstop")
