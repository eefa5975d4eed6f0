"""The entry point: registers the subcommands and prints expected errors as one line."""

import importlib
import pkgutil
import sys

import typer

from isovist_wm_ros.cli import commands
from isovist_wm_ros.errors import IsovistError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="See around the corner: 3D isovists, forecasts and maps from LiDAR and meshes.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for entry in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{entry.name}")
        context_settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(entry.name, context_settings=context_settings)(module.run_command)
    return app


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for file names
    try:
        build_app()(prog_name="isovist-wm")
    except (IsovistError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: this command needs '{error.name}', which {sys.executable} does not have. "
            "In the isovist_wm_ros checkout, run: pip install '.[all]'"
        )


if __name__ == "__main__":
    main()
