"""The `streamclf` command. Nothing heavy is imported until a command runs."""

import gc
import os
import sys
from collections import Counter
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from streamclf.cli import commands
from streamclf.cli.flags import expanded
from streamclf.cli.running import LeanLightGBM, say
from streamclf.version import __version__


def _passing_text(params: list[Any]) -> list[Any]:
    """Let text through as it is. Typer would load pydantic to check it, which takes 0.1 s."""

    def process(param: Any, ctx: Any, value: Any) -> Any:
        if value is None and not param.required:
            return None
        if value and isinstance(value, str | list | tuple) and param.metavar != "N":  # an integer
            return value if isinstance(value, str) else list(value)
        return type(param).process_value(param, ctx, value)

    for param in params:
        param.process_value = partial(process, param)
    return params


class _Program(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _passing_text(super().get_params(ctx))


app = typer.Typer(
    cls=_Program,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _passing_text(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [p for p in self.params if p.param_type_name == "argument"]
        return [*(str(argument.metavar) for argument in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        from streamclf.cli.help import write_help

        write_help(self, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option, of which Typer would silently keep only the last."""
        given = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option, times in Counter(given).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                hint = " Join the conditions with 'and'." if option.name == "where" else ""
                ctx.fail(f"{option.opts[0]} is given {times} times, and takes one value.{hint}")
        words = list(args)  # parsing empties the list
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if hasattr(error, "message"):  # a usage error quotes the argument, which may be a URL
                from streamclf.stores.redaction import redact, secrets_of_url

                secrets = [secret for word in words for secret in secrets_of_url(word)]
                error.message = redact(error.message, secrets)
            raise


_FIRST = ("fit_command", "predict_command", "evaluate_command")
for name, function in ({name: getattr(commands, name) for name in _FIRST} | vars(commands)).items():
    if name.endswith("_command"):
        app.command(name.removesuffix("_command"), cls=_Command)(expanded(function))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"streamclf {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit and run classifiers on tables that do not fit in memory.

    \b
    Example:
      streamclf fit payments/ --label fraud --exclude p_true -o risk/
      streamclf predict risk/ payments/ --keep txn_id --proba -o risks/

    `streamclf COMMAND --help` shows a command's options.

    Exit codes: 0 done, 1 a bug, 2 wrong usage or past a limit, 3 unusable data or model,
    4 a --require gate failed, 75 a passing fault (retry).
    """


def main() -> None:
    # Idle BLAS threads would spin for 2²⁸ cycles after each product, on the cores that tasks need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    gc.disable()  # Imports leave no garbage, so `running` collects only once they are done.
    # Typer prepares every command that it knows of, and each takes some milliseconds.
    asked = [command for command in app.registered_commands if [command.name] == sys.argv[1:2]]
    app.registered_commands = asked or app.registered_commands
    sys.meta_path.insert(0, LeanLightGBM())
    try:
        app(prog_name="streamclf")
    except Exception:  # a bug, whose traceback may quote a URL
        import traceback

        say(traceback.format_exc().rstrip())
        sys.exit(1)
    finally:
        gc.freeze()  # This skips a slow garbage collection at exit.
