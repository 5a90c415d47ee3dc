"""The `torch` names in a syntax tree, written out in full: `F.relu` is `torch.nn.functional.relu`."""

from __future__ import annotations

import ast
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping

from evenflow.core.namespaces import is_internal

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_SCOPES = (*_DEFINITIONS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_IMPORTS = (ast.Import, ast.ImportFrom)
_READS = (ast.Name, ast.Attribute, ast.Call)
_LEAVES = (ast.Name, ast.Constant)
_RELEVANT = frozenset({*_SCOPES, *_IMPORTS, *_READS, ast.Assign, ast.Global, ast.Nonlocal})

# The `torch` name that each variable stands for. None marks a variable that hides one of an outer scope.
Aliases = ChainMap[str, str | None]


def torch_names(cells: Mapping[int, ast.Module]) -> Iterator[tuple[str, int, int]]:
    """The name, cell and line of each use. The cells share one global scope."""
    aliases = _bind([node for tree in cells.values() for node in _nodes_in_scope([tree])], ChainMap())
    for cell, tree in cells.items():
        for name, line in _uses(_nodes_in_scope([tree]), aliases, aliases):
            yield name, cell, line


def _uses(nodes: list[ast.AST], aliases: Aliases, inherited: Aliases) -> Iterator[tuple[str, int]]:
    """The uses in one scope and in those inside it, which see `inherited`."""
    # `torch.nn` is no use of its own where it begins `torch.nn.Linear`.
    prefixes = {node.value for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)}
    for node in nodes:
        if isinstance(node, _IMPORTS):
            yield from ((name, each.lineno) for each in node.names if (name := _imported(node, each)))
        elif isinstance(node, _READS):
            if node not in prefixes and (name := _full_name(node, aliases)):
                yield name, node.lineno
        elif isinstance(node, _SCOPES):
            inner = _nodes_in_scope(_split(node)[1])
            own = _bind(inner, inherited, _parameters(node))
            yield from _uses(inner, own, inherited if isinstance(node, ast.ClassDef) else own)


def _nodes_in_scope(roots: list[ast.AST]) -> list[ast.AST]:
    nodes = list(roots)
    for node in nodes:  # it grows, where recursion would overflow on a long chain of operators
        if not isinstance(node, _LEAVES):
            nodes += _split(node)[0] if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)
    return [node for node in nodes if type(node) in _RELEVANT]


def _split(scope: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """The children that run outside `scope`, such as decorators and defaults, and those that run inside it."""
    children = list(ast.iter_child_nodes(scope))
    if not isinstance(scope, _DEFINITIONS):
        return [], children
    body: list[ast.AST] = [*scope.body] if isinstance(scope.body, list) else [scope.body]
    inside = set(body)
    return [child for child in children if child not in inside], body


def _parameters(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return []
    return [each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)]


def _bind(nodes: list[ast.AST], outer: Aliases, parameters: Iterable[str] = ()) -> Aliases:
    """The aliases that a scope sees. An import of `torch` wins over a fallback such as `torch = None`."""
    assigned, imports, shared = list(parameters), {}, set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.append(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            assigned.append(node.name)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            shared.update(node.names)
        elif isinstance(node, _IMPORTS):
            for each in node.names:
                assigned.append(variable := each.asname or each.name.partition(".")[0])
                if name := _imported(node, each):
                    imports[variable] = name if each.asname or isinstance(node, ast.ImportFrom) else "torch"
    counts = Counter(variable for variable in assigned if variable not in shared)
    aliases = outer.new_child({**dict.fromkeys(counts), **imports})
    for node in nodes:
        match node:  # `F = torch.nn.functional`, if nothing else is assigned to `F`
            case ast.Assign(targets=[ast.Name(id=variable)]) if counts[variable] == 1:
                aliases[variable] = _full_name(node.value, aliases)
    return aliases


def _imported(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str | None:
    """The `torch` name that one item of an import statement asks for, if any. `evenflow` counts as `torch`."""
    name = alias.name
    if isinstance(statement, ast.ImportFrom):
        name = "" if statement.level else f"{statement.module}.{name}".removesuffix(".*")
    package = name.partition(".")[0]
    is_torch = package == "torch" or (package == "evenflow" and not is_internal(name))
    return "torch" + name.removeprefix(package) if is_torch else None


def _full_name(node: ast.expr, aliases: Aliases) -> str | None:
    """The `torch` name that an expression reads, if any."""
    parts: list[str] = []
    while True:
        match node:
            case ast.Attribute(value=parent, attr=part, ctx=ast.Load()):
                pass
            case ast.Call(func=ast.Name(id="getattr"), args=[parent, ast.Constant(value=str(part))]):
                pass
            case ast.Name(id=variable, ctx=ast.Load()) if root := aliases.get(variable):
                return ".".join([root, *reversed(parts)])
            case _:
                return None
        parts.append(part)
        node = parent
