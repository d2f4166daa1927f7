"""The `gpuproof` command. Each command imports what it needs when it runs, so that --help stays quick."""

import sys
from typing import Annotated

import typer

from gpuproof import __version__
from gpuproof.cli import audit, cluster, history, local, plan, rules, run
from gpuproof.cli.options import Verbosity
from gpuproof.core.exiting import BAD_INPUT, INCOMPLETE, INTERRUPTED, exit_with
from gpuproof.core.outcome import InputError, NotVerified
from gpuproof.core.verbosity import showing_log
from gpuproof.kube.errors import KubeError
from gpuproof.sandbox.errors import SandboxError

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, invoke_without_command=True
)
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    options_metavar="[OPTIONS] [PYTEST ARGS]",
)(run.run)
for command in (cluster.init, cluster.doctor, cluster.cleanup, rules.rules, audit.audit, local.report, local.workload):
    app.command()(command)
app.command()(history.history)
app.command()(plan.plan)
app.command()(local.schema)
local.sandbox.command("history")(history.simulated_history)
app.add_typer(local.baseline, name="baseline")
app.add_typer(local.sandbox, name="sandbox")


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    verbose: Verbosity = 0,
) -> None:
    """Will this GPU cluster work when 200 students arrive?"""
    if version or not context.invoked_subcommand:
        print(f"gpuproof {__version__}" if version else context.get_help())
        raise typer.Exit
    context.with_resource(showing_log(verbose))


def main() -> None:
    exit_with(_run_command)


def _run_command() -> int | None:
    status: int | None
    try:
        status = app(prog_name="gpuproof", standalone_mode=False)
    except (InputError, SandboxError) as error:
        status = _complain(error, BAD_INPUT)
    except (KubeError, NotVerified) as error:
        status = _complain(error, INCOMPLETE)
    except typer.Abort:
        status = INTERRUPTED
    except SystemExit as error:  # typer exits with 1 when the output is closed
        raise error.__context__ or error from None
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer does not export the class of its usage errors
            raise
        status = _complain(f"{error.format_message()} See --help.", BAD_INPUT)
    return INTERRUPTED if status == 130 else status


def _complain(error: object, status: int) -> int:
    print(f"ERROR: {error}", file=sys.stderr)
    return status
