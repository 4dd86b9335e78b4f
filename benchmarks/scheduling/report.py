"""The lateness figures, as a table and as a plot."""

_NAMES = {"floor": "the floor", "apscheduler": "APScheduler", "celery": "Celery"}
_COLOURS = {
    "elasticpy": "#1f6feb",
    "floor": "#6e7781",
    "apscheduler": "#2da44e",
    "celery": "#cf222e",
}


def table(results):
    yield (
        "| shards | contender | p50 | p99 | p50, p99 to the floor | missed "
        "| CPU a run | its server's | transactions a run |"
    )
    yield "| --- " * 9 + "|"
    for (shards, name), found in results.items():
        floor = results.get((shards, "floor"), found)
        spreads = ["{:.1f} ({:.1f} to {:.1f})".format(*found[p]) for p in ("p50", "p99")]
        ratios = ", ".join(f"{found[p][0] / floor[p][0]:.1f}" for p in ("p50", "p99"))
        costs = [f"{found['cpu']:.3f}", f"{found['server cpu']:.3f}" if found["server cpu"] else ""]
        transactions = f"{found['transactions']:.3f}" if name in ("floor", "elasticpy") else ""
        cells = [f"{shards:,}", _NAMES.get(name, name), *spreads, ratios, found["missed"], *costs]
        yield "| " + " | ".join(map(str, [*cells, transactions])) + " |"


def plot(results, path):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    sizes = sorted({shards for shards, _ in results})
    for panel, share in zip(panels, ("p50", "p99"), strict=True):
        for name, colour in _COLOURS.items():
            if points := [(s, *results[s, name][share]) for s in sizes if (s, name) in results]:
                shards, middle, low, high = zip(*points, strict=True)
                panel.plot(shards, middle, "o-", color=colour, label=_NAMES.get(name, name))
                panel.vlines(shards, low, high, color=colour, alpha=0.4, linewidth=3)
        panel.set(xscale="log", yscale="log", title=share, xlabel="runs a second")
        panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
        panel.yaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("lateness, ms")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)
