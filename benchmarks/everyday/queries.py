"""The suite's queries. In a file, each follows a comment with its name, and ends with a semicolon."""

from pathlib import Path
from typing import NamedTuple


class Query(NamedTuple):
    name: str
    sql: str

    @property
    def ordered(self) -> bool:
        return self.sql.splitlines()[-1].startswith("ORDER BY")


def read(file: str) -> list[Query]:
    blocks = Path(__file__).with_name(file).read_text().strip().split("\n\n")
    return [Query(*block.removeprefix("-- ").removesuffix(";").split("\n", 1)) for block in blocks]
