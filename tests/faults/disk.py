"""A filesystem of Postgres's own, which can really run out of space."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

_ROOMY = "60%"


class Disk:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.mounted = False

    def mount(self) -> None:
        """Only a privileged user may, so `mounted` can stay false."""
        self.mounted = self._mount("-t", "tmpfs", "-o", f"size={_ROOMY},mode=700", "inbox-faults")

    def unmount(self) -> None:
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    def fill(self) -> None:
        """Shrink it to little more than it holds, and write a file into the rest."""
        for spare in (2**20, 2**25, 2**27):
            if self._resize(shutil.disk_usage(self.folder).used + spare):
                with suppress(OSError), (self.folder / "ballast").open("ab", buffering=0) as file:
                    while True:
                        file.write(bytes(65536))
                return
        raise RuntimeError(f"cannot shrink {self.folder}")

    def free(self) -> None:
        (self.folder / "ballast").unlink()
        if not self._resize(_ROOMY):
            raise RuntimeError(f"cannot grow {self.folder}")

    def _resize(self, size: object) -> bool:
        return self._mount("-o", f"remount,size={size}")

    def _mount(self, *options: str) -> bool:
        return not subprocess.run(["mount", *options, self.folder], capture_output=True).returncode
