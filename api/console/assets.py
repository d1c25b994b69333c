"""The static files. Their address holds a digest, so a browser may keep them for good."""

from hashlib import sha256
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

from habitus.service.guidance.page import STYLE

router = APIRouter()

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    file.name: (file.read_bytes(), _TYPES[suffix])
    for file in files("habitus.api.console.static").iterdir()
    if (suffix := file.name.rpartition(".")[2]) in _TYPES
} | {"guidance.css": (STYLE.encode(), _TYPES["css"])}
_DIGEST = sha256(b"".join(_FILES[name][0] for name in sorted(_FILES))).hexdigest()[:12]


def address(name: str) -> str:
    return f"/console/static/{_DIGEST}/{name}"


@router.get("/console/static/{digest}/{name}")
async def static_file(digest: str, name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    content, media_type = _FILES[name]
    # During an upgrade, one server may be asked for the files of another's page.
    keep = "max-age=31536000, immutable" if digest == _DIGEST else "no-store"
    return Response(content, media_type=media_type, headers={"Cache-Control": keep})
