"""The picture of rank-1 by probe view and gallery view."""

from typing import IO

import numpy as np

_MOST_VIEWS_WITH_FIGURES = 20


def draw_heat_map(file: IO[bytes], title: str, views: list[str], view_pairs: dict[str, np.ndarray]) -> None:
    """A PNG with a panel for each score, all on one scale from 0 to 100."""
    from matplotlib.figure import Figure  # slow to import, and most evaluations draw nothing

    side_inches = min(max(0.3 * len(views) + 1, 3), 9)
    figure = Figure((side_inches * len(view_pairs) + 1, side_inches + 0.6), dpi=110, layout="compressed")
    panels = figure.subplots(1, len(view_pairs), squeeze=False)[0]
    for panel, (name, cells) in zip(panels, view_pairs.items()):
        image = panel.imshow(cells, vmin=0, vmax=100, cmap="viridis")
        # Labels are the user's text: a $ in one must not start a formula.
        panel.set_title(name, parse_math=False)
        panel.set_xticks(range(len(views)), views, rotation=90, fontsize=8, parse_math=False)
        panel.set_yticks(range(len(views)), views, fontsize=8, parse_math=False)
        panel.set(xlabel="gallery view", ylabel="probe view")
        if len(views) <= _MOST_VIEWS_WITH_FIGURES:
            for row, column in np.argwhere(~np.isnan(cells)):
                colour = "black" if cells[row, column] > 55 else "white"
                text = f"{cells[row, column]:.0f}"
                panel.text(column, row, text, ha="center", va="center", fontsize=7, color=colour, in_layout=False)
    figure.colorbar(image, ax=panels)
    figure.suptitle(title)
    figure.savefig(file, format="png")
