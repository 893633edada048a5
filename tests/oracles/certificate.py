"""docs/certificates.md written out again with dense arrays. `o` is a model from tests.support.evidence."""

from types import SimpleNamespace

import numpy as np
from numpy import log, sqrt
from scipy import linalg, stats

SHELL, STRAY = 0.25, 1e-4


def potential(o, x):
    r, s = o.z - o.A @ x, o.noise + o.C @ x @ x
    return (np.sum(r**2 / s + log(s / o.noise)) + (x - o.x0) @ o.Q @ (x - o.x0)) / 2


def gradient(o, x):
    r, s = o.z - o.A @ x, o.noise + o.C @ x @ x
    return o.Q @ (x - o.x0) - (r / s) @ o.A + (1 / s - r**2 / s**2) @ (o.C @ x)


def hessian(o, x):
    """By complex steps, so that it shares no algebra with the bracket."""
    return np.array([gradient(o, x + 1e-30j * e).imag / 1e-30 for e in np.eye(len(x))])


def gram(rows, weights):
    return (rows.T * weights) @ rows


def spreads(o, S):
    return SimpleNamespace(
        rows=np.sum(o.A @ S * o.A, axis=1),
        directions=np.sum(o.c @ S * o.c, axis=1),
        norms=np.einsum("mab,ab->m", o.C, S),
        tops=np.linalg.eigvals(o.C @ S).real.max(axis=1),
    )


def quantities(o, x):
    """What a region limits, in the order of its fields."""
    u, r = x - o.m, o.z - o.A @ x
    return r, -r, 2 * o.c @ u, -2 * o.c @ u, o.C @ u @ u, o.C @ x @ x, (r / o.s0) ** 2 @ o.V


def limits(o, sp, k, shift):
    r, _, y, _, offsets, norms, _ = quantities(o, o.m + shift)
    a, b, lam = sqrt(sp.rows), sqrt(sp.directions), sqrt(sp.tops)
    W = o.V / o.s0[:, None] ** 2
    columns = sqrt((r**2 + a**2) @ W) + k * sqrt((W * sp.gains[:, None]).max(axis=0))
    squares = (sqrt(offsets + sp.norms) + k * lam) ** 2, (sqrt(norms + sp.norms) + k * lam) ** 2, columns**2
    return r + k * a, k * a - r, y + 2 * k * b, 2 * k * b - y, *squares


def variance_range(o, lim):
    return np.maximum(o.noise, o.s0 - lim.falls), np.minimum(
        o.noise + lim.norms, o.s0 + lim.rises + lim.offsets
    )


def bracket(o, lim, eta, gamma, grouped):
    lo, hi = variance_range(o, lim)
    corners = np.array([lim.above / lo, lim.above / hi, -lim.below / lo, -lim.below / hi])
    pull, T2, rho = (corners**2).max(axis=0), ((2 * corners - o.tau) ** 2).max(axis=0), lim.offsets / lo
    D = np.minimum(pull @ o.V, lim.columns * np.max(o.s0 / lo) ** 2)
    D1 = np.minimum((rho * pull) @ o.V, D * rho.max())
    swing = gram(o.c, T2 / lo)
    if grouped:
        cap = (o.V / lo[:, None]).max(axis=0) * (2 * sqrt(D) + sqrt(o.tau**2 @ o.V)) ** 2
        swing = gram(o.E @ o.m, np.minimum((T2 / lo) @ o.V**2, cap))
    g1, g2 = 1 + gamma, 1 + 1 / gamma
    K = 4 * g2 * (1 / eta + 1)
    low_atoms = D + g2 * 4 * (1 / eta - 1) * D1 + (o.h + g2 * 2 * rho / lo - 1 / hi) @ o.V
    high_atoms = np.minimum(K * D1, max(K * rho.max() - 1, 0) * D) + (1 / lo - o.h) @ o.V
    deficit = gram(o.d, o.w - (1 - eta) / hi) + gram(o.c, o.w2 + g1 * 2 / lo**2) + g1 * (1 / eta - 1) * swing
    excess = gram(o.d, (1 + eta) / lo - o.w) - gram(o.c, o.w2) + g1 * (1 / eta + 1) * swing
    return deficit + np.tensordot(low_atoms, o.E, 1), excess + np.tensordot(high_atoms, o.E, 1)


def local_bounds(alpha, beta, k, n, gaps, log_ratios, ratio_error):
    """Section 6. `gaps` are for the draws inside the least region."""
    N, L, delta = gaps.count, log(6 / gaps.failure), gaps.draw_error
    omega, W0, outside = max(1 - alpha, beta - 1), sqrt(-2 * log(1 - STRAY)), n * stats.norm.sf(k)
    b = omega * (sqrt(2 * L / N) + delta + W0)
    root = gaps.rms + b
    W = root / alpha + sqrt(-2 * np.log1p(-outside))
    K = root**2 / (2 * alpha) + W0 * (root + omega * W0)
    F = np.maximum(1 - np.exp(log_ratios - np.sort(log_ratios)[-N:].mean() - K), 0).sum() / N
    L = log(2 * 24 / gaps.failure)
    sampled = F + root / sqrt(N) + sqrt(8 * root**2 * L / (3 * N)) + 2 * omega * L / N
    sampled += 2 * (root + omega * delta) * delta + 2 * ratio_error + STRAY
    shell = min(n * np.exp(-alpha * max(k - SHELL - W, 0) ** 2 / 2), 1)
    tau = min(gaps.top, gaps.rms) + b + omega * root / alpha
    zeta = shell / SHELL + (1 + W + tau) * sqrt(shell)
    kappa = shell + sqrt(shell / alpha) * (1 / SHELL + 4 * beta / sqrt(alpha) + 2 * zeta)
    return SimpleNamespace(
        shell=shell,
        tv=min(min(root / sqrt(4 * alpha), sampled) + outside, 1),
        mean=min(W, gaps.mean + b + omega * root / alpha + zeta),
        sd_below=min(W, 1, 1 - (sqrt(tau**2 / 4 + max(1 - kappa, 0)) - tau / 2)),
        sd_above=min(W, 1 / sqrt(alpha) - 1, sqrt(tau**2 / 4 + 1 + kappa) + tau / 2 - 1),
    )


def minorant(o, lim, easing=None):
    """Section 7: the function, its quadratic part, and that part's pieces."""
    lo, hi = variance_range(o, lim)
    top = o.s0 + lim.rises
    with np.errstate(invalid="ignore"):
        slope = np.where(np.isfinite(top) & (top > lo), log(top / lo) / (top - lo), 0)
    s1 = s2 = hi
    R = K = KY = np.zeros_like(hi)
    if easing is not None:
        s1, R = np.minimum(o.s0 + easing.allowances, hi), easing.knees
        s2 = s1 + easing.stretch * (hi - s1)
        K = (R / s1) ** 2 * np.divide(s2 - s1, s2 - hi, out=np.zeros_like(hi), where=hi > s1)
        KY = K / easing.allowances
    drain = np.tensordot(K, o.C, 1) + gram(o.c, KY)

    def quadratic(x):
        u, r = x - o.m, o.z - o.A @ x
        rows = r**2 / s1 + log(lo / o.noise) + slope * (o.s0 + 2 * o.c @ u - lo)
        return (rows.sum() - u @ drain @ u + (x - o.x0) @ o.Q @ (x - o.x0)) / 2

    def value(x):
        return quadratic(x) - (1 / s1 - 1 / s2) @ np.maximum(np.abs(o.z - o.A @ x) - R, 0) ** 2 / 2

    G = o.Q + gram(o.A, 1 / s1) - drain
    slope_at_center = np.array([quadratic(o.m + 1e-30j * e).imag / 1e-30 for e in np.eye(len(o.m))])
    shift = -np.linalg.solve(G, slope_at_center)
    return SimpleNamespace(
        value=value,
        quadratic=quadratic,
        slope=slope,
        G=G,
        shift=shift,
        drain=drain,
        s1=s1,
        s2=s2,
        R=R,
        K=K,
        KY=KY,
    )


def overshoot(room, sd):
    """Twice E(sd * normal - room)_+**2, by quadrature."""
    t, weights = np.polynomial.legendre.leggauss(200)
    t, weights = 15 * (t + 1), 15 * weights
    return 2 * sd**2 * (stats.norm.pdf(t + (room / sd)[:, None]) @ (weights * t**2))


def top_ratio(N, H):
    return linalg.eigvalsh(N, H)[-1]
