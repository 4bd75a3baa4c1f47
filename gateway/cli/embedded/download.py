"""A script, `download.py PREFIX SPEC...`, that installs packages from conda-forge."""

import asyncio
import signal
import sys
import tempfile
from pathlib import Path

import rattler


async def download(prefix: Path, specs: list[str]) -> None:
    prefix.mkdir()
    with tempfile.TemporaryDirectory(dir=prefix) as scratch:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(scratch, "index"), show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(scratch, "packages"))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(download(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # rattler's errors share no narrower base.
        print(error)
        sys.exit(1)
