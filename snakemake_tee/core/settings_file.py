"""Reads a YAML file that a person wrote. Whatever it holds, the answer is quick: data, or an error."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from snakemake_tee.core.errors import TeeError

MAX_BYTES = 1 << 20
_MAX_VALUES = 1 << 20
_REMEDY = "Correct it; quote patterns that start with * or {."


def _problem(text: str, node: yaml.Node) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError):
            raise _problem(f"this is not a valid {node.tag.rpartition(':')[2]}", node) from None


# No setting is a date, but a folder may be named like one.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _check(root: yaml.Node, unique_keys: bool) -> None:
    @cache
    def values_in(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(values_in, node.value))
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a setting's name must be plain text", key)
            if unique_keys and key.value in seen:
                raise _problem(f"`{key.value}` is given twice", key)
            seen.add(key.value)
        return 1 + sum(values_in(value) for _, value in node.value)

    if values_in(root) > _MAX_VALUES:
        raise _problem("its aliases expand to more than a million values", root)


def read(path: Path, title: object, *, unique_keys: bool) -> Any:
    """Without `unique_keys`, the last of two equal keys counts."""
    if path.stat().st_size > MAX_BYTES:
        raise TeeError(f"{title} is larger than 1 MiB", "Use patterns in place of long lists of files.")
    try:
        with path.open("rb") as file:
            loader = _Loader(file)
            if not (root := loader.get_single_node()):
                return None
        _check(root, unique_keys)
        return loader.construct_document(root)
    except RecursionError:
        raise TeeError(f"{title} is not valid YAML: it is nested too deeply", _REMEDY) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise TeeError(f"{title} is not valid YAML: {' '.join(str(error).split())}", _REMEDY) from None
