"""Which of PyTorch's functions keep names, and what the others do with them."""

from inspect import isfunction

import torch

from .private import TENSOR_BASE

#: The functions that keep names, in `torch`, `torch.special`, `torch.nn.functional` and as methods.
POINTWISE = frozenset(
    """
    abs absolute acos acosh add addcdiv addcmul angle arccos arccosh arcsin arcsinh arctan arctan2
    arctanh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor ceil celu clamp clamp_max clamp_min clip clone conj
    conj_physical copysign cos cosh deg2rad detach digamma div divide elu empty_like eq erf erfc
    erfinv exp exp2 expit expm1 fix float_power floor floor_divide fmax fmin fmod frac frexp
    full_like gammaln ge gelu greater greater_equal gt hardtanh heaviside hypot i0 imag isfinite
    isinf isnan isneginf isposinf ldexp le leaky_relu lerp less less_equal lgamma log log10 log1p
    log2 logsigmoid logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logit lt
    maximum minimum mish mul multiply nan_to_num ne neg negative nextafter not_equal ones_like
    positive pow rad2deg rand_like randint_like randn_like real reciprocal relu relu6 remainder
    round rsqrt rsub selu sgn sigmoid sign signbit silu sin sinc sinh softplus softsign sqrt square
    sub subtract tan tanh true_divide trunc xlogy zeros_like
    """.split()
)
_OPERATORS = "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()

ROLES = dict.fromkeys([*POINTWISE, *(f"{name}_" for name in POINTWISE), "copy_"], "pointwise")
ROLES |= {f"__{form}{name}__": "pointwise" for name in _OPERATORS for form in ("", "r", "i")}
ROLES |= {f"__{name}__": "pointwise" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ROLES |= dict.fromkeys(["dot", "vdot", "inner", "dist", "equal", "allclose", "isclose"], "paired")
ROLES |= dict.fromkeys(["mse_loss", "l1_loss", "cosine_similarity", "min", "max"], "paired")
ROLES |= {"stack": "stack", "where": "where", "matmul": "matmul", "__matmul__": "matmul"}
ROLES |= {"outer": "outer", "solve": "solve", "inv": "inv"}
ROLES |= {"einsum": "einsum", "tensordot": "tensordot"}
_JOINS = "cat column_stack concat concatenate dstack hstack row_stack vstack".split()
ROLES |= dict.fromkeys(_JOINS, "join")
# These pair their tensors by position, counting one given as `out`.
ROLES |= dict.fromkeys(
    """
    amax amin binary_cross_entropy binary_cross_entropy_with_logits broadcast_tensors cdist
    complex cross cross_entropy cumprod cumsum gaussian_nll_loss huber_loss
    kl_div logcumsumexp masked_fill masked_fill_ masked_select mean nanmean nansum normal
    pairwise_distance poisson_nll_loss polar prod smooth_l1_loss soft_margin_loss std sum
    trapezoid var vecdot
    """.split(),
    "aligned",
)

# By identity, because the compiler cannot read a function's name.
_HOMES = (
    torch,
    torch.special,
    torch.linalg,
    torch.nn.functional,
    torch.Tensor,
    TENSOR_BASE,
)
NAMES = {
    getattr(home, name): name
    for home in _HOMES
    for name in ROLES
    if callable(getattr(home, name, None))
}


#: The methods that are written in Python. The compiler turns ``x - tensor`` into one of these,
#: which it cannot then find in a dict.
IN_PYTHON = tuple(
    (method, NAMES[method])
    for method in vars(torch.Tensor).values()
    if isfunction(method) and method in NAMES
)
