"""A parameter's estimate as a table cell: an interval, a one-sided limit, or its modes."""

import html
from collections.abc import Iterable

from knotsky_hpc.report.cells import (
    MathCell,
    concatenate_math,
    count_decimals,
    format_annotation,
    format_interval,
    format_number,
)
from knotsky_hpc.results.result import MarginalMode, ParameterEstimate

_MAX_LISTED_MODES = 3
_OR = MathCell(" or ", r"\ \mathrm{or}\ ", " or ")
_ELLIPSIS = MathCell("...", r"\ldots", "&hellip;")


def format_estimate(estimate: ParameterEstimate, as_mean: bool = False, with_marks: bool = True) -> MathCell:
    """Return the modes, or else the limit, or else the median and its 68% interval.

    Parameters
    ----------
    estimate
        An entry of `Result.parameters`.
    as_mean
        Give the mean and the standard deviation in place of each median and interval.
    with_marks
        Append † if the parameter is prior-dominated, and ‡ if a prior bound truncates its posterior.
    """
    parts: list[MathCell] = []
    if estimate.modes:
        for mode in estimate.modes[:_MAX_LISTED_MODES]:
            mass = f"{mode.mass:.2f}" if 0.01 <= mode.mass <= 0.99 else f"{mode.mass:.3f}"
            parts += [_OR, _format_location(mode, as_mean), format_annotation(f"mass {mass}")]
        parts = parts[1:] + ([_OR, _ELLIPSIS] if len(estimate.modes) > _MAX_LISTED_MODES else [])
    elif limit := estimate.limit:
        relation = f"{limit.relation} "
        value = format_number(f"{limit.value:z.{count_decimals(limit.scale)}f}")
        parts = [MathCell(relation, relation, html.escape(relation)), value, format_annotation("95%")]
    else:
        parts = [_format_location(estimate, as_mean)]
    marks = ("†" if estimate.constrained is False else "") + ("‡" if estimate.at_edge else "")
    if with_marks and marks:
        parts.append(MathCell(f" {marks}", marks.replace("†", r"\,\dagger").replace("‡", r"\,\ddagger"), marks))
    return concatenate_math(parts)


def describe_notation(estimates: Iterable[ParameterEstimate], with_marks: bool = True) -> str:
    """Return caption sentences, each after a space, for the notations that `format_estimate` uses for `estimates`."""
    estimates = list(estimates)
    is_used = {
        " A posterior that peaks at a prior bound has a one-sided 95% limit.": any(
            estimate.limit and not estimate.modes for estimate in estimates
        ),
        " A multimodal posterior is listed by mode, with the posterior mass of each.": any(
            estimate.modes for estimate in estimates
        ),
        " † Prior-dominated.": with_marks and any(estimate.constrained is False for estimate in estimates),
        " ‡ A prior bound truncates the posterior.": with_marks and any(estimate.at_edge for estimate in estimates),
    }
    return "".join(sentence for sentence in is_used if is_used[sentence])


def get_limit_fields(estimate: ParameterEstimate | None) -> tuple[float | None, float | None, str]:
    """Return the CSV fields `lower_limit_95`, `upper_limit_95` and `modes`, which lists each as (median:mass)."""
    if estimate is None:
        return None, None, ""
    modes = " ".join(f"({mode.median!r}:{mode.mass!r})" for mode in estimate.modes)
    return estimate.lower_limit_95, estimate.upper_limit_95, modes


def _format_location(estimate: ParameterEstimate | MarginalMode, as_mean: bool) -> MathCell:
    if as_mean:
        decimals = count_decimals(estimate.sd)
        return format_number(f"{estimate.mean:z.{decimals}f} ± {estimate.sd:.{decimals}f}")
    return format_interval(estimate.median, *estimate.interval_68)
