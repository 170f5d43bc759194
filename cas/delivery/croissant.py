"""An export's description in Croissant 1.0, the JSON-LD vocabulary of MLCommons for data sets."""

import json

from cas.core.encoding import Object
from cas.core.times import iso
from cas.delivery.contents import Contents
from cas.delivery.formats import loaded_as
from cas.delivery.rows import COLUMNS

CROISSANT = "croissant.json"
_TERMS = """citeAs column equivalentProperty extract field fileObject fileProperty fileSet format includes isLiveDataset
    jsonPath key md5 parentField path recordSet references regex repeated replace samplingRate separator source subField
    transform""".split()
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS},
}


def _record_set(split: str, contents: Contents) -> Object:
    """The columns that every row has, since a loader fails on a file that lacks one. A chat row is in its `text`."""
    fields = [
        {
            "@type": "cr:Field",
            "@id": f"{split}/{name}",
            "name": f"{split}/{name}",
            "dataType": "sc:DateTime" if name == "fetched_at" else "sc:Text",
            "source": {"fileSet": {"@id": f"{split}-files"}, "extract": {"column": name}},
        }
        for name in contents.layout.columns
        if name in COLUMNS
    ]
    return {"@type": "cr:RecordSet", "@id": split, "name": split, "field": fields}


def croissant(contents: Contents, licenses: list[str | None]) -> bytes:
    """Each split is a set of files and, in a format with columns, a record set."""
    frozen, format = contents.frozen, loaded_as(contents.layout)
    first = {shard["slots"][0]: shard["name"] for shard in contents.entry["shards"]}
    files = [
        {
            "@type": "cr:FileSet",
            "@id": f"{split}-files",
            "name": f"{split}-files",
            "encodingFormat": format.media_type,
            "includes": f"{name.partition('-')[0]}-*{format.suffix}",
        }
        for split, name in first.items()
    ]
    described = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": frozen.name,
        "description": f"{len(contents.members):,} documents of the snapshot {frozen.id.hex()}.",
        "identifier": f"urn:prov:shards:{contents.digest}",
        "version": "1.0.0",
        "datePublished": iso(contents.layout.time),
        "license": [each or "unknown" for each in dict.fromkeys(licenses)],
        **({"inLanguage": contents.languages} if contents.languages else {}),
        "distribution": files,
        "recordSet": [_record_set(split, contents) for split in first if contents.layout.columns],
    }
    return json.dumps(described, indent=2).encode() + b"\n"
