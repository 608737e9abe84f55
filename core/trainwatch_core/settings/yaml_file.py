"""YAML as plain values. Tags such as !!python/object are read as the data under them, and never constructed."""

from pathlib import PurePosixPath

import yaml

DEEPEST = 64  # an object saved by Lightning takes several levels for each of its own
MOST_VALUES = 100_000  # once aliases are expanded

_Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_STANDARD = "tag:yaml.org,2002:"
_PYTHON = f"{_STANDARD}python/"
_CONVERTED = {f"{_STANDARD}{name}" for name in ("null", "bool", "int", "float")}
_CONTENT_KEYS = ("_content", "_val", "dictitems", "state")  # where OmegaConf and pickled classes keep their values


def load_yaml(text: str) -> object:
    """Raises ValueError with the line and the cause, but none of the text, which may hold a secret."""
    try:
        _check_depth(text)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from None
    except yaml.YAMLError:
        raise ValueError("it has control characters") from None
    return None if root is None else _NodeConverter().of(root)


def _check_depth(text: str) -> None:
    """libyaml composes by recursion in C, where a deep document would end the process."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            if depth > DEEPEST:
                raise ValueError(f"it is nested more than {DEEPEST} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1


class _NodeConverter:
    """One walk over a document's nodes, which counts them and stops at a node that contains itself."""

    def __init__(self) -> None:
        self._scalars = yaml.constructor.SafeConstructor()
        self._enclosing: set[yaml.Node] = set()
        self._count = 0

    def of(self, node: yaml.Node) -> object:
        self._count += 1
        if self._count > MOST_VALUES:
            raise ValueError(f"it has more than {MOST_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if node in self._enclosing or len(self._enclosing) > DEEPEST:
            return None
        self._enclosing.add(node)
        value = self._sequence(node) if isinstance(node, yaml.SequenceNode) else self._mapping(node)
        self._enclosing.remove(node)
        return value

    def _scalar(self, node: yaml.ScalarNode) -> object:
        if node.tag.startswith(_PYTHON) and not node.value:
            return _class_name(node)
        # YAML 1.1 would read a time limit of 12:30:00 in base 60.
        if node.tag not in _CONVERTED or ":" in node.value:
            return node.value
        try:
            return self._scalars.construct_object(node)
        except (ValueError, LookupError):  # a tag that does not fit its text, as in "!!int ten"
            return node.value

    def _sequence(self, node: yaml.Node) -> object:
        items = [self.of(item) for item in node.value]
        if not node.tag.startswith(f"{_PYTHON}object"):
            return items
        name = _class_name(node)
        if name.endswith("Path"):
            return str(PurePosixPath(*map(str, items)))
        is_one_value = len(items) == 1 and not isinstance(items[0], dict)  # an enum, or a wrapped list
        return items[0] if is_one_value else name

    def _mapping(self, node: yaml.Node) -> object:
        pairs = [(key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
        if node.tag.startswith(f"{_PYTHON}object"):
            fields = {key.value: value for key, value in pairs}
            if content := next((fields[key] for key in _CONTENT_KEYS if key in fields), None):
                return self.of(content)
            pairs = [(key, value) for key, value in pairs if not key.value.startswith("_")]
            if not pairs:
                return _class_name(node)
        inherited: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, value in pairs:
            if key.tag == f"{_STANDARD}merge":
                parents = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for parent in map(self.of, reversed(parents)):
                    inherited.update(parent if isinstance(parent, dict) else {})
            else:
                own[key.value] = self.of(value)
        return inherited | own


def _class_name(node: yaml.Node) -> str:
    return str(node.tag).rpartition(":")[2]
