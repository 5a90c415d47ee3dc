"""The arguments that measure_memory.py and measure_speed.py give each op. Most tensors have 2**20 elements."""

import functools
import importlib
import re

# A name that starts with "fixed" gets no gradient.
INPUTS = {
    **dict.fromkeys(["x", "y", "z", "fixed"], "torch.rand(1024, 1024)"),
    **dict.fromkeys(["v", "w"], "torch.rand(1 << 20)"),
    **dict.fromkeys(["row", "column"], "torch.rand(1024)"),
    **dict.fromkeys(["heads", "keys", "values"], "torch.rand(2, 8, 1024, 64)"),
    **dict.fromkeys(["batch", "other_batch"], "torch.rand(64, 128, 128)"),
    "square": "torch.eye(512) + torch.full((512, 512), 1e-3)",
    "points": "torch.rand(1024, 32)",
    "mask": "x > 0.9",
    "ints": "torch.randint(1, 1024, (1024, 1024))",
    "classes": "torch.randperm(1024)",
    "fixed_signs": "(fixed - 0.5).sign()",
    "a1": "torch.rand(8, 32, 4096)",
    "a2": "torch.rand(8, 32, 64, 64)",
    "a3": "torch.rand(2, 16, 32, 32, 32)",
    "photos": "torch.rand(4, 3, 256, 256)",
    "pair": "[x, y]",
}
# An op with no recipe of its own gets the first of these that PyTorch accepts.
DEFAULTS = ["x", "x, y", "x, 1", "x, y, z", "ints", "ints, ints", "x, 0, 1", "x, (1024, 1024)"]

_FACTORISATIONS = "(cholesky|inv|det|logdet|slogdet|eig|svd|qr|geqrf|lu|ldl|pinv|matrix_(exp|rank)|cond|pca|lobpcg).*"
# A regular expression for the names of ops, and their recipes.
RECIPES = [
    ("empty|zeros|ones|rand|randn|eye|tri[lu]_indices", "1024, 1024"),
    ("arange|randperm|.*_window|r?fftfreq", "1 << 20"),
    ("range", "1, 1 << 20"),
    ("linspace|logspace", "0, 1, 1 << 20"),
    ("full", "(1024, 1024), 1.0"),
    ("randint", "9, (1024, 1024)"),
    ("new_full", "x, (1024, 1024), 1.0"),
    ("to|type", "x, torch.float64"),
    ("cat|[hvd]?stack|column_stack|multi_dot", "pair"),
    ("meshgrid|cartesian_prod|outer|kron", "row, column"),
    ("combinations|diag|diag_embed|diagflat|vander", "row"),
    ("dot|vdot|searchsorted|isin", "v, w"),
    ("bucketize", "x, fixed[0].sort()[0]"),
    ("mv", "x, row"),
    ("addmv", "row, x, column"),
    ("addr", "x, row, column"),
    ("bmm", "batch, other_batch"),
    ("baddbmm|addbmm", "torch.rand(128, 128), batch, other_batch"),
    ("einsum", "'bij,bjk->bik', batch, other_batch"),
    ("bilinear", "points, torch.rand(1024, 32), torch.rand(64, 32, 32)"),
    ("cross", "torch.rand(1 << 18, 3), torch.rand(1 << 18, 3)"),
    (_FACTORISATIONS, "square"),
    ("solve(_ex)?|lstsq|triangular_solve|cholesky_solve", "square, square.clone()"),
    ("solve_triangular", "square, square.clone(), upper=True"),
    ("matrix_power", "square, 5"),
    ("renorm", "x, 2, 0, 1.0"),
    ("cdist", *(f"points, torch.rand(1024, 32), {p}" for p in (1, 2, "float('inf')"))),
    ("pdist", "torch.rand(2048, 16)"),
    ("flip|permute", "x, (1, 0)"),
    ("repeat|tile", "x, (2, 1)"),
    ("repeat_interleave", "x, 2, 0"),
    ("narrow", "x, 0, 0, 512"),
    ("split|chunk|tensor_split|[hv]split|topk|kthvalue|multinomial|mvlgamma|multigammaln", "x, 4"),
    ("quantile|nanquantile", "x, 0.5, 1"),
    ("median|nanmedian|mode|max|min|sum|prod|var|std|norm|logsumexp", "x, 1"),
    ("polygamma", "2, x", "x, 2"),
    ("clamp|threshold", "x, 0.2, 0.8"),
    ("bincount|unique|unique_consecutive", "ints.view(-1)"),
    ("histogramdd", "fixed.view(-1, 2), 10"),
    ("nonzero|argwhere", "mask", "x > 0.9999"),
    ("masked_select|__getitem__", "x, mask"),
    ("masked_fill|__setitem__", "x, mask, 1.0"),
    ("masked_scatter", "x, mask, y"),
    ("where", "mask, x, y"),
    ("gather", "x, 1, ints"),
    ("take", "x, ints"),
    ("take_along_dim", "x, ints, 1"),
    ("put", "x, ints, y"),
    ("scatter|scatter_add", "x, 1, ints, y"),
    ("scatter_reduce", *(f"x, 1, ints, y, {how!r}" for how in ("mean", "amax", "prod"))),
    ("index_select", "x, 0, classes"),
    ("index_add|index(_copy)?", "x, 0, classes, y"),
    ("index_fill", "x, 0, classes, 1.0"),
    ("index_reduce", "x, 0, classes, y, 'amax'"),
    ("index_put", "x, (classes,), y"),
    ("one_hot", "classes"),
    ("embedding", "classes, x"),
    ("embedding_bag", *(f"ints[:, :50], x, mode={mode!r}" for mode in ("mean", "max"))),
    ("(select|diagonal)_scatter", "x, row, 0, 0", "x, row"),
    ("conv_tbc", "torch.rand(4096, 8, 32), torch.rand(3, 32, 32), torch.rand(32)"),
    ("upsample.*", "photos, 400"),
    ("nonzero_static", "mask, size=1000"),
    ("unravel_index", "ints, (32, 32)"),
    ("__r?matmul__", "x, y"),
    ("stft", "v, 512, return_complex=True"),
    ("istft", "torch.stft(v, 512, return_complex=True), 512"),
    ("dropout", "x, 0.5, True"),
    ("prelu", "x, row"),
    ("layer_norm|rms_norm", "x, (1024,), row"),
    ("batch_norm", "a2, None, None, training=True"),
    ("instance_norm|dropout2d|feature_alpha_dropout", "a2"),
    ("group_norm|local_response_norm|pixel_(un)?shuffle|channel_shuffle", "a2, 4"),
    ("pad", *(f"a2, (2, 2, 2, 2), {mode!r}" for mode in ("constant", "reflect", "circular"))),
    ("constant_pad_nd", "a2, (2, 2)"),
    ("unfold", "a2, 3", "x, 1, 8, 4"),
    ("fold", "torch.rand(8, 36, 62 * 62), 64, 3"),
    *((f"conv(_transpose)?{n}d", f"a{n}, torch.rand(a{n}.shape[1], a{n}.shape[1], *[3] * {n})") for n in (1, 2, 3)),
    ("conv2d", "torch.rand(8, 128, 32, 32), torch.rand(128, 128, 3, 3), padding=1"),
    *((f"(max|avg)_pool{n}d(_with_indices)?", f"a{n}, 3, 2, 1") for n in (1, 2, 3)),
    *((f"lp_pool{n}d", f"a{n}, 2, 2") for n in (1, 2, 3)),
    *((f"adaptive_..._pool{n}d(_with_indices)?", f"a{n}, 7") for n in (1, 2, 3)),
    *((f"fractional_max_pool{n}d(_with_indices)?", f"a{n}, 3, 20") for n in (2, 3)),
    *((f"max_unpool{n}d", f"*torch.nn.functional.max_pool{n}d(a{n}, 2, return_indices=True), 2") for n in (1, 2, 3)),
    ("interpolate", *(f"photos, 400, mode={mode!r}" for mode in ("nearest", "bilinear", "bicubic"))),
    ("interpolate", "a2, 20, mode='bilinear', antialias=True", "a3, 40, mode='trilinear'"),
    ("grid_sample", *(f"photos, torch.rand(4, 256, 256, 2), {mode!r}" for mode in ("bilinear", "bicubic"))),
    ("grid_sample", "a3, torch.rand(2, 32, 32, 32, 3)"),
    ("affine_grid", "torch.rand(8, 2, 3), (8, 3, 256, 256)"),
    ("scaled_dot_product_attention", "heads, keys, values", "heads, keys, values, is_causal=True"),
    ("scaled_dot_product_attention", "torch.rand(2, 32, 1, 64), keys, values, enable_gqa=True"),
    ("cross_entropy|nll_loss|multi_margin_loss", "x, classes"),
    ("linear_cross_entropy", "x, y, classes"),
    ("multilabel_margin_loss", "x, ints.where(torch.arange(1024) < 9, -1)"),
    ("(soft_margin|hinge_embedding)_loss", "x, fixed_signs"),
    ("margin_ranking_loss", "x, y, fixed_signs"),
    ("cosine_embedding_loss", "x, y, fixed_signs[0]"),
    ("poisson_nll_loss|kl_div|binary_cross_entropy.*|multilabel_soft_margin_loss", "x, fixed"),
    ("ctc_loss", "torch.rand(256, 32, 64), ints[:32, :40] % 63 + 1, [256] * 32, [40] * 32"),
]


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if hasattr(value, "requires_grad") else []


class Inputs(dict):
    """The names that a recipe may use. Each tensor is made when it is first named."""

    def __missing__(self, name):
        self[name] = eval(INPUTS[name], {"torch": self["torch"]}, self)
        return self[name]


def paths_matching(pattern):
    """The public names of the ops."""
    importlib.import_module("evenflow.operators").load_all()
    paths = sorted(importlib.import_module("evenflow.engine.dispatch.registry").DECLARATIONS)
    return list(filter(re.compile(pattern).search, paths))


def own_recipes(path):
    name = path.rpartition(".")[2].removesuffix("_copy")
    return [recipe for names, *recipes in RECIPES if re.fullmatch(f"({names})_?", name) for recipe in recipes]


def jobs(library, path, recipe):
    """Yields a function that runs the forward pass, and then, if there is a gradient, one that runs both passes."""
    names = Inputs(torch=library, call=lambda *positional, **keywords: (positional, keywords))
    positional, keywords = eval(f"call({recipe})", {}, names)
    function = functools.reduce(getattr, path.split("."), library)
    forward = functools.partial(function if callable(function) else function.__get__, *positional, **keywords)
    yield forward
    given = tensors_in([positional, list(keywords.values())])
    constants = [id(names[name]) for name in names if name.startswith("fixed")]
    leaves = [each.requires_grad_() for each in given if each.is_floating_point() and id(each) not in constants]
    seeds = [library.ones_like(each) for each in tensors_in(forward()) if each.requires_grad]

    def both():
        results = forward()
        outputs = [each for each in tensors_in(results) if each.requires_grad]
        return results, library.autograd.grad(outputs, leaves, seeds, allow_unused=True)

    if seeds:
        yield both
