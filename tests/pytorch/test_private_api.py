"""PyTorch's private names are in one file, and any of them may go."""

import ast
import re
from pathlib import Path

import pytest

import componentvec as cv

PACKAGE = Path(cv.__file__).parent
PRIVATE = PACKAGE / "_backends" / "torch" / "private.py"


def is_private(name):
    return bool(re.fullmatch(r"_(?!_)\w+", name))


def test_no_other_file_touches_them():
    """A private name that a file uses, or spells in a string, must be one of the package's own."""
    files = set(PACKAGE.rglob("*.py")) - {PRIVATE}
    nodes = {f: list(ast.walk(ast.parse(f.read_text(encoding="utf-8")))) for f in files}
    own = {"_fields", "_replace", "_make", "_asdict", "_getframe", "_current_frames"}  # Python's
    own |= {"_adjoint", "_rtol", "_atol"}  # the ends of the names of torchdiffeq's options
    for node in (node for found in nodes.values() for node in found):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            own.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            own.add(getattr(node, "attr", None) or getattr(node, "id", None))

    checked = 0
    for file, found in nodes.items():
        imported = [a.name for n in found if isinstance(n, ast.Import) for a in n.names]
        for node in found:
            if isinstance(node, ast.ImportFrom) and not node.level:
                imported += [f"{node.module}.{alias.name}" for alias in node.names]
        spelled = [ast.unparse(node) for node in found if isinstance(node, ast.Attribute)]
        for path in imported + spelled:
            if path.startswith(("torch.", "nn.")):
                assert not any(map(is_private, path.split("."))), (file.name, path)
        if "torch" in file.relative_to(PACKAGE).parts:
            names = {node.attr for node in found if isinstance(node, ast.Attribute)}
            names |= {str(node.value) for node in found if isinstance(node, ast.Constant)}
            assert not {*filter(is_private, names)} - own, file.name
            checked += 1
    assert checked > 10


# PyTorch uses these names itself, so they are hidden only from our file, while that is imported.
WITHOUT_THEM = """
import pkgutil, sys, warnings
import pytest, torch
import componentvec as cv

def renamed(name):
    raise AttributeError(name)

pkgutil.resolve_name = renamed
del torch._foreach_zero_
import componentvec.torch as cvt
from componentvec._backends.torch import private

warnings.simplefilter("error")
model, x = torch.nn.Linear(2, 1), torch.ones(3, 2)
p = cvt.parameters(net=model, k=2)
assert not private.CAN_KEEP_SPLITS
(p.k * p.net.bias.sum()).backward()
assert cvt.grad(p).net.bias == 2
assert type(x[0, 0] + p) is cv.ComponentVector

with pytest.raises(RuntimeError, match="lacks .* cannot notice checkpointing"):
    cvt.call(model, p.net, x)
with pytest.raises(RuntimeError, match="lacks .* go unnoticed"):
    torch.autograd.grad((data := p.net.data).sum(), data)
with pytest.raises(RuntimeError, match="bind: this needs torch._C.*from_module"):
    cvt.bind(model)

private.zero_all([x])
assert not x.any()
assert private.base_of(object()) is None and private.span_of(object(), 0) is None
assert private.gradient_size(object()) == 0
private.gradient_size = lambda node: 0
torch.testing.assert_close(cv.jacobian(lambda p: 2 * p, p).data, 2 * torch.eye(4))
print("done")
"""


def test_this_pytorch_has_them_all():
    torch = pytest.importorskip("torch")
    if torch.__version__ < (2, 13):
        pytest.skip("older releases of PyTorch lack some")
    from componentvec._backends.torch import private

    needs = [value for value in vars(private).values() if isinstance(value, private._Needs)]
    assert [need.missing for need in needs] == [[]] * 4


@pytest.mark.slow
def test_each_feature_degrades_or_says_so(python):
    pytest.importorskip("torch")
    assert python(WITHOUT_THEM).strip() == "done"
