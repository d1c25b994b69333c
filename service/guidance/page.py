"""A workflow's guidance as a part of a page. It needs `STYLE`, and no script or other resource."""

from collections.abc import Sequence
from importlib.resources import files

from markupsafe import Markup

from habitus.memory.guidance.accuracy import Accuracy
from habitus.memory.guidance.process_map import ProcessMap
from habitus.schemas.envelope import Json
from habitus.service.guidance import captions, picture, summary
from habitus.service.templates import templates
from habitus.service.unseen import spelled_out

# The page around it sets the colours --card, --ink, --soft and --line.
STYLE = Markup(files("habitus.service.guidance").joinpath("guidance.css").read_text("utf-8"))

_TEMPLATES = templates("habitus.service.guidance")
_TEMPLATES.filters.update(
    n="{:,}".format, counted=captions.counted, seen=spelled_out, share=captions.share
)
_TEMPLATES.globals.update(captions=captions, summary=summary, LINE=picture.LINE)


def render(
    process_map: ProcessMap,
    conditions: Sequence[Json],
    accuracy: Accuracy,
    why_none: str = summary.NO_CONDITIONS,
) -> Markup:
    """`conditions` are as `show_condition` gives them, the most telling first."""
    return Markup(
        _TEMPLATES.get_template("guidance.html").render(
            map=process_map,
            picture=picture.draw(process_map),
            groups=summary.grouped(conditions),
            accuracy=accuracy,
            why_none=why_none,
        )
    )
