"""Writes scripts that need only torch: `python -m optrace_coverage.standalone REQUEST FOLDER`.

A script has a copy of each of our definitions that its case needs. `make.uniform` becomes
`make_uniform` there.
"""

from __future__ import annotations

import ast
import copy
import functools
import importlib
import inspect
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from optrace_coverage import library, make
from optrace_coverage.running import VARIANT
from optrace_coverage.variants import calls, labels

_OURS = ("optrace_coverage", "coverage_inputs")


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _OURS


@functools.cache
def _statements(module: ModuleType) -> dict[str, ast.stmt]:
    """The statement at its top level that binds each name."""
    found: dict[str, ast.stmt] = {}
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            names = [statement.name]
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            names = [it.asname or it.name.partition(".")[0] for it in statement.names]
        else:
            names = list(_bound(statement))
        found.update(dict.fromkeys(names, statement))
    return found


def _bound(statement: ast.AST) -> set[str]:
    nodes = list(ast.walk(statement))
    names = {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    names |= {it.arg for it in nodes if isinstance(it, ast.arg)}
    return names - {name for it in nodes if isinstance(it, ast.Global) for name in it.names}


class Script:
    def __init__(self) -> None:
        self.imports = {"import torch"}
        self.definitions: list[str] = []
        self._copied: set[ast.stmt] = set()

    def name_of(self, module: ModuleType, name: str) -> str:
        """What the script calls a module's global. Its definition is copied first."""
        statement = _statements(module).get(name)
        if isinstance(statement, ast.ImportFrom) and _is_ours(statement.module):
            return self.name_of(importlib.import_module(statement.module or ""), name)
        if isinstance(statement, ast.ImportFrom):
            self.imports.add(f"from {statement.module} import {name}")
        elif isinstance(statement, ast.Import):
            self.imports.add(ast.unparse(statement))
        elif statement:
            if statement not in self._copied:
                self._copied.add(statement)
                copied = _Copier(self, module, statement).visit(copy.deepcopy(statement))
                self.definitions.append(ast.unparse(ast.fix_missing_locations(copied)))
            return _flat(module, name)
        return name

    def source(self, value: Any) -> str:
        if inspect.isfunction(value):
            return self.name_of(sys.modules[value.__module__], value.__name__)
        return f"torch.ops.{value}" if hasattr(value, "_schema") else repr(value)

    def call(self, step: labels.Step, *first: str) -> str:
        return f"{self.source(step[0])}({', '.join([*first, *map(self.source, step[1:])])})"


def _flat(module: ModuleType, name: str) -> str:
    is_the_recipe = module.__name__ == "coverage_inputs"
    return name if is_the_recipe else f"{module.__name__.rpartition('.')[2]}_{name.lstrip('_')}"


class _Copier(ast.NodeTransformer):
    """Renames the globals of one definition, and drops its annotations and registrations."""

    def __init__(self, script: Script, module: ModuleType, statement: ast.stmt) -> None:
        self._script, self._module, self._name = script, module, getattr(statement, "name", None)
        self._locals = _bound(statement) if self._name else set()

    def _our_module(self, node: ast.expr) -> ModuleType | None:
        value = None
        if isinstance(node, ast.Name) and node.id not in self._locals:
            value = vars(self._module).get(node.id)
        elif isinstance(node, ast.Attribute):
            value = getattr(self._our_module(node.value), node.attr, None)
        return value if isinstance(value, ModuleType) and _is_ours(value.__name__) else None

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if module := self._our_module(node.value):
            return ast.Name(self._script.name_of(module, node.attr), node.ctx)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._locals:
            node.id = self._script.name_of(self._module, node.id)
        return node

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Global([self._script.name_of(self._module, name) for name in node.names])

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self.generic_visit(ast.Assign([node.target], node.value or ast.Constant(None)))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.decorator_list = [it for it in node.decorator_list if not isinstance(it, ast.Call)]
        return self.visit_ClassDef(node)

    def visit_ClassDef(self, node: ast.ClassDef | ast.FunctionDef) -> ast.AST:
        if node.col_offset == 0:
            node.name = _flat(self._module, node.name)
        return self.generic_visit(node)


def render(name: str, request: dict[str, Any]) -> str:
    """`name` is a case's, alone or with one or more `+LABEL`."""
    case, *chosen = name.split(VARIANT)
    script, seed, body = Script(), request["seed"], []
    own = functools.partial(script.name_of, make)
    main = [f"{own('use_device')}({request['device']!r})", "torch.set_num_threads(1)"]
    if request["imports"]:
        load = script.source(library.load)
        main.append(f"{load}({request['imports']!r}, {request['folder']!r})")
    for variant in [labels.variant(case, label) for label in chosen] or [labels.own(case)]:
        body.append(f"{own('reseed')}({seed}, {variant.name!r})")
        body.append(f"call = {script.call(variant.inputs)}")
        body += [script.call(change, "call") for change in variant.changes]
        body.append("returned = call.run()")
        if variant.has_backward:
            losses = script.source(calls.losses)
            body.append(f"torch.autograd.grad({losses}(returned), call.leaves, allow_unused=True)")
    if chosen:
        body = [f"with {own('drawing_on_the_device')}():", *(f"    {line}" for line in body)]
    main += [*body, *["torch.cuda.synchronize()"] * (request["device"] == "cuda")]
    heading = f'"""{name}, with seed {seed}. Run it under the profiler."""\n\n'
    parts = [heading + "\n".join(sorted(script.imports)), *script.definitions, "\n".join(main)]
    return "\n\n\n".join(parts) + "\n"


def main(request_file: str, folder: str) -> None:
    request = json.loads(Path(request_file).read_text())
    make.use_device(request["device"])
    for script, name in request["cases"].items():
        Path(folder, f"{script}.py").write_text(render(name, request))


if __name__ == "__main__":
    main(*sys.argv[1:])
