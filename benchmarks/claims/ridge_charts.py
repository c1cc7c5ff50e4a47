"""Regret and violation against time, with a line of panels for each form of a ridge setting."""

from pathlib import Path

import altair as alt
import numpy as np
import vl_convert

from benchmarks.claims.ridge_runs import marks
from tightrope.persistence.files import written_whole
from tightrope.report.drawing import BLUE, COLOURS, DASHES, INK, RED


def _panel(world, measure: str, horizon: int) -> alt.Chart:
    curves = world.curves(measure, horizon)
    lines = [
        {"policy": policy, "round": int(at), "value": float(f"{value:.3g}")}
        for policy, curve in curves.items()
        for at, value in zip(marks(horizon), curve, strict=True)
    ]
    powers = 10 ** np.arange(2, 10, 2)
    colours, dashes = (
        [*COLOURS[1:5], RED, BLUE, COLOURS[6], INK],
        [DASHES["dashed"]] * 5 + [DASHES["line"]] * 3,
    )
    return (
        alt.Chart(alt.InlineData(lines), title=f"{measure.capitalize()}: {world.name}", width=310, height=200)
        .mark_line(strokeWidth=1.6)
        .encode(
            alt.X("round:Q", title="Round")
            .scale(type="log")
            .axis(values=[10**p for p in range(7)], grid=False),
            alt.Y("value:Q", title=None)
            .scale(type="symlog", nice=False, padding=6)
            .axis(values=np.r_[-powers, 0, powers].tolist(), format=",.0f", minExtent=56),
            alt.Color("policy:N", title=None).scale(domain=list(curves), range=colours),
            alt.StrokeDash("policy:N", title=None).scale(domain=list(curves), range=dashes),
        )
    )


def draw_chart(worlds, horizon: int, path: Path) -> None:
    panels = [_panel(world, measure, horizon) for world in worlds for measure in ("regret", "violation")]
    chart = alt.concat(*panels, columns=2).configure_view(stroke=None).configure_legend(symbolSize=400)
    with written_whole(path) as file:
        file.write(
            vl_convert.vegalite_to_svg(
                chart.configure_mark(aria=False).to_dict(), allowed_base_urls=[]
            ).encode()
        )
