"""The ``review`` command."""

import signal
import sys
import threading
lazy import webbrowser

import click

from dtex.cli import options
from dtex.cli.console import format_count, print_message
lazy from dtex.execution.connection import ExecutionOptions
lazy from dtex.execution.process_settings import configure_process
lazy from dtex.web.server import open_listener, serve_session
lazy from dtex.web.session import Session

# Saving a label makes dozens of system calls. After each, it may wait this long for a background thread's GIL.
_SWITCH_INTERVAL_SECONDS = 0.0005


@click.command("review")
@click.argument("images", type=options.LOCATION)
@click.option("-o", "--output", type=options.LOCATION, required=True, help="The .csv list of labels, new or existing.")
@click.option("--model", type=options.LOCATION, help="A model to start from, or a new directory to export to.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: any free port.")
@click.option("--no-browser", is_flag=True, help="Only print the page's URL.")
@options.input_options
@options.recipe_options
@options.workers_option
@options.store_option
def run_command(
    images: str,
    output: str,
    model: str | None,
    port: int,
    no_browser: bool,
    discovery: options.DiscoveryArguments,
    recipe_arguments: options.RecipeArguments,
    workers: int | None,
    store: str | None,
) -> None:
    """Label IMAGES in a browser, while dtex learns from the labels."""
    execution = ExecutionOptions("threads", workers, store)
    recipe = recipe_arguments.build_recipe()
    dataset = discovery.collect_samples(images, labelled=False)
    session = Session(dataset, output, recipe, execution, model, discovery.encoding)

    def announce_url(url: str) -> None:
        if model and not session.starting_model:
            print_message(f"{model} holds no model yet. Export writes it.")
        print_message(f"Reviewing {format_count(len(dataset.samples), 'image')}. Press Ctrl+C to stop. The page is at:")
        click.echo(url)  # `print_result` would remove the token
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # it can wait for the browser

    with open_listener(port) as listener:
        configure_process()
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary models are deleted
        serve_session(session, listener, announce_url)
    print_message(f"Stopped. Every confirmed label is in {output}.")
