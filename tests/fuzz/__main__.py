"""`scripts/fuzz`."""

import subprocess
import sys
from pathlib import Path

import atheris
import click

_INSTRUMENTED = ["inbox", "gateway", "worker", "email", "ipaddress", "urllib", "humanfriendly"]
_KEPT = Path("build/fuzz")

with atheris.instrument_imports(include=_INSTRUMENTED):
    from tests.fuzz.targets import TARGETS
    from tests.schemes.test_properties import JUNK


def fuzz(name: str, seconds: int) -> None:
    """libFuzzer ends the process, with a failure if it finds something."""
    function, seeds = TARGETS[name]
    corpus = _KEPT / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = {"max_total_time": seconds, "timeout": 10, "max_len": 4096, "verbosity": 0}
    options |= {"print_final_stats": 1, "artifact_prefix": f"{corpus}-"}
    options["dict"] = words = _KEPT / "words"
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in JUNK if 0 < len(word) < 64)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([name, str(corpus), *flags], function)
    atheris.Fuzz()


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(TARGETS))
@click.option("--seconds", type=click.IntRange(1), default=60, help="For each target.")
def main(names: tuple[str, ...], seconds: int) -> None:
    """Fuzz the named targets, or all. Corpora and failing inputs are kept in build/fuzz."""
    if len(names) == 1:
        fuzz(names[0], seconds)
    failed = []
    for name in names or TARGETS:
        click.echo(f"== {name}", err=True)
        if subprocess.call([sys.executable, "-m", "tests.fuzz", name, f"--seconds={seconds}"]):
            failed.append(name)
    if failed:
        raise click.ClickException(f"found something in {', '.join(failed)}")


main(prog_name="scripts/fuzz")
