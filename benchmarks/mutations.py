"""Breaks each term of the curvature certificate in turn, and lists the breaks that no test notices.

    python -m benchmarks.mutations [MODULE ...]

A break drops one side of a sum or a difference, one factor of a product, or a divisor. Code that only
chooses among valid proofs is left alone. Allowances for rounding are below these tests' precision, so their
survivors are counted apart. Needs a system that can fork. Exits with 1 if a break survives.
"""

import ast
import contextlib
import copy
import importlib.machinery
import io
import os
import signal
import sys
from pathlib import Path

import pytest
import scipy.stats  # noqa: F401 (loaded once, before forking)

ROOT = Path(__file__).resolve().parents[1]
REGION, CURVATURE, ENVELOPE, HOLD = (
    f"tests/certificate/test_{n}_terms.py" for n in ("region", "curvature", "envelope", "hold")
)
# For each module: its tests, and its functions that carry the proof.
PROOFS = {
    "certificate/region": (
        [REGION, ENVELOPE],
        "prior_gradient prior_misfit gradient residuals_at constraint_count around variance_range scaled",
    ),
    "certificate/spreads": ([REGION], "proved_spreads with_sharp_tops with_draws"),
    "certificate/bracket": ([REGION], "__init__ _deficit _excess"),
    "certificate/curvature": (
        [CURVATURE],
        "inside least_radius omega gaussian_outside margin fisher_root transport shell distance _sampled_tv "
        "_deviation _stein_distance _truncation __add__ subgaussian_moment convex_tail with_tail",
    ),
    "certificate/local": ([CURVATURE, REGION], "gaps _for_this_count limits _spreads_and_leverage"),
    "certificate/minorant": ([ENVELOPE], "folded_drain minorant mean_square_overshoot"),
    "certificate/holds": (
        [HOLD],
        "scaled __init__ prove at drained sway_of sway widening _shares dominance atom_ceiling _mixed_floor",
    ),
    "certificate/envelope": (
        [ENVELOPE],
        "plain eased carried _solved_centre _gradient_norm _imbalance _volume _volume_of_prior",
    ),
    "certificate/cut": ([ENVELOPE], "normaliser_level shrink cut"),
    "certificate/closing": ([HOLD], "carried_curvature fresh_curvature"),
    "certificate/theorem": ([CURVATURE], "laplace_distance"),
    "certificate/verdict/proved": ([CURVATURE], "bounded"),
    "posterior/intervals": ([CURVATURE], "_guaranteed_reach _two_sided"),
}
ROUNDING = ("rounding", "allowance", "ROUNDING", "_SPARE_WIDTH", "EPS", "1e-12", "1e-8", "1e-6", "spacing")
# How far to solve, a choice among valid bounds, and a test for overflow.
NO_TERMS = ("solver.solve", "accuracy =", "key=lambda", "math.isfinite")


def breaks(source, names):
    """Each broken module's tree, with a description."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    chosen = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in names]
    assert {node.name for node in chosen} == set(names)
    for node in (inner for outer in chosen for line in outer.body for inner in ast.walk(line)):
        if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div):
            continue
        for dropped in ("right", "left")[: 1 if isinstance(node.op, ast.Div) else 2]:
            copied = copy.deepcopy(tree)
            twin = list(ast.walk(copied))[nodes.index(node)]
            setattr(twin, dropped, ast.Constant(0 if isinstance(node.op, ast.Add | ast.Sub) else 1))
            text = ast.unparse(getattr(node, dropped))
            line = source.splitlines()[node.lineno - 1]
            if any(word in line for word in NO_TERMS):
                continue
            is_rounding = any(word in line for word in ROUNDING)
            yield ast.fix_missing_locations(copied), f"line {node.lineno}: without `{text}`", is_rounding


def is_noticed(path, tree, tests):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] != 0
    signal.alarm(60)
    load = importlib.machinery.SourceFileLoader.get_code
    importlib.machinery.SourceFileLoader.get_code = lambda self, name: (
        compile(tree, str(path), "exec") if Path(self.path).resolve() == path else load(self, name)
    )
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        options = ["-x", "--noconftest", "--tb=no", "--assert=plain", "-p", "no:cacheprovider"]
        os._exit(pytest.main([*options, *tests]))


def main():
    os.chdir(ROOT)
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "MIXLAP_THREADS": "1"}
    total = survivors = allowances = 0
    for module in sys.argv[1:] or PROOFS:
        path, (tests, names) = ROOT / "solver" / "mixlap" / f"{module}.py", PROOFS[module]
        source = path.read_text()
        assert not is_noticed(path, ast.parse(source), tests), "The tests fail before any break."
        for tree, description, is_rounding in breaks(source, names.split()):
            total += 1
            if not is_noticed(path, tree, tests):
                allowances, survivors = allowances + bool(is_rounding), survivors + (not is_rounding)
                print(f"{'rounding' if is_rounding else 'SURVIVED'} {module} {description}", flush=True)
    print(f"{total} breaks: {survivors} survived, besides {allowances} in allowances for rounding")
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main()
