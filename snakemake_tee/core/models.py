"""Bases for validated data. Schemas are built on first use, which keeps short commands quick."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from snakemake_tee.core import stored


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Frozen(Strict):
    model_config = ConfigDict(frozen=True)


class Document(Strict):
    """Kept as a versioned file of its own."""

    KIND: ClassVar[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        with stored.reading(path, cls.KIND) as fields:
            return cls.model_validate(fields)

    def write(self, path: Path) -> None:
        stored.write(path, self.KIND, self.model_dump(mode="json"))
