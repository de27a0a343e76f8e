"""Pricing and portfolio statistics."""

import math

from corpus.formula import (
    DOUBLE,
    REAL,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    uniform,
)


def normal_cdf(xp: Xp, x: Array) -> Array:
    return 0.5 * (1 + xp.erf(x / math.sqrt(2)))


OPTIONS = (
    uniform("n", 80, 120),
    uniform("n", 80, 120),
    uniform("n", 0.25, 2),
    uniform("n", 0.1, 0.5),
)


@formula(DOUBLE, *OPTIONS, sample={"n": 2**24})
def black_scholes(xp: Xp, spot: Array, strike: Array, years: Array, volatility: Array) -> Array:
    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (0.03 + 0.5 * volatility**2) * years) / spread
    discounted = strike * xp.exp(-0.03 * years)
    call = spot * normal_cdf(xp, d1) - discounted * normal_cdf(xp, d1 - spread)
    return call, call - spot + discounted


@formula(REAL, *OPTIONS)
def greeks(xp: Xp, spot: Array, strike: Array, years: Array, volatility: Array) -> Array:
    root = xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (0.03 + 0.5 * volatility**2) * years) / (volatility * root)
    density = xp.exp(-0.5 * d1**2) / math.sqrt(2 * math.pi)
    return normal_cdf(xp, d1), density / (spot * volatility * root), spot * density * root


@formula(REAL, "paths", uniform("centres", 80, 120), work="paths centres")
def monte_carlo_calls(xp: Xp, noise: Array, strikes: Array) -> Array:
    final = 100 * xp.exp(0.01 + 0.2 * noise)
    return xp.mean(xp.relu(final[:, None] - strikes), 0)


@formula(DOUBLE, uniform("n centres"), uniform("n 1", 0.01, 0.08), uniform("centres", 0.5, 30))
def bond_duration(xp: Xp, flows: Array, rates: Array, years: Array) -> Array:
    values = flows / (1 + rates) ** years
    price = xp.sum(values, 1)
    return price, xp.sum(values * years, 1) / price


@formula(REAL, uniform("samples+1 assets", 90, 110))
def sharpe_ratios(xp: Xp, prices: Array) -> Array:
    returns = xp.log(prices[1:] / prices[:-1]) + 0.1
    return xp.mean(returns, 0) / xp.std(returns, 0) * math.sqrt(252)


@formula(DOUBLE, "days samples")
def winsorized_scores(xp: Xp, x: Array) -> Array:
    return xp.clip((x - xp.mean(x, 1, keepdims=True)) / xp.std(x, 1, keepdims=True), -3, 3)


@formula(SINGLE, integers("n", 2**31 - 1))
def trading_hours(xp: Xp, seconds: Array) -> Array:
    weekday, hour = (seconds // 86400 + 3) % 7, seconds % 86400 // 3600
    return (weekday < 5) & (hour >= 9) & (hour < 16)


@formula(DOUBLE, uniform("n", 1e4, 1e6), uniform("n", 0.001, 0.01), integers("n", 360))
def loan_payments(xp: Xp, principal: Array, rate: Array, months: Array) -> Array:
    return principal * rate / (1 - (1 + rate) ** -xp.astype(months + 1, principal.dtype))
