"""Fonts. Without them a tool draws other pictures, or none, and may not say so."""

import os

from snakemake_tee.toolset.collection import Collection

_SYSTEM = ("/etc/fonts", "/usr/share/fontconfig", "/usr/share/fonts", "/usr/local/share/fonts")
_BESIDE_THE_LIBRARY = ("../etc/fonts", "../share/fontconfig", "../fonts")


def font_files(collection: Collection) -> list[str]:
    """None unless the tools use fontconfig."""
    homes = [
        os.path.dirname(path) for path in collection.files if os.path.basename(path) == "libfontconfig.so.1"
    ]
    folders = [os.path.join(home, name) for home in homes for name in (*_SYSTEM, *_BESIDE_THE_LIBRARY)]
    return [
        file for folder in dict.fromkeys(folders) if os.path.isdir(folder) for file in collection.walk(folder)
    ]
