"""The `torch` names in a syntax tree, written out in full: `F.relu` is `torch.nn.functional.relu`."""

from __future__ import annotations

import ast
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping

from evenflow.core.namespaces import is_internal

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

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
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((name, each.lineno) for each in node.names if (name := _imported(node, each)))
        elif isinstance(node, ast.Name | ast.Attribute | ast.Call):
            if node not in prefixes and (name := _full_name(node, aliases)):
                yield name, node.lineno
        elif isinstance(node, _SCOPES + _COMPREHENSIONS):
            inner = _nodes_in_scope(_split(node)[1])
            own = _bind(inner, inherited, _parameters(node))
            yield from _uses(inner, own, inherited if isinstance(node, ast.ClassDef) else own)


def _nodes_in_scope(roots: list[ast.AST]) -> list[ast.AST]:
    nodes = list(roots)
    for node in nodes:  # it grows, where recursion would overflow on a long chain of operators
        nodes += _split(node)[0]
    return nodes


def _split(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """The children that run in the scope around `node`, and those that run in a scope that it opens."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, _COMPREHENSIONS):
        return [], children
    if isinstance(node, _SCOPES):
        body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
        inside = set(body)
        return [child for child in children if child not in inside], body
    return children, []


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
        elif isinstance(node, ast.Import | ast.ImportFrom):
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
