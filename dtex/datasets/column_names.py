"""The names that common tools give to a list's columns."""

import re

# These match a name in lower case, without spaces and punctuation.
PATH_NAME = re.compile(
    r"(?:(?:image|img|photo|picture|file)+(?:path|name|url|uri|location)?|(?:full|rel|relative|abs|absolute)?path"
    r"|fname|url|uri)s?"
)
ID_NAME = re.compile(r"(?:image|img|photo|picture|file|sample)?ids?|(?:image|img)(?:index|code)|idcode|name|stem")
LABEL_NAME = re.compile(
    r"(?:true|gt|image)?(?:label|class|category|target|tag|choice)(?:name|id|index|idx)?(?:s|es)?"
    r"|categories|classification|groundtruth|species|breed|diagnosis|dx"
)
# Columns that describe a row and never its class. pandas writes its index without a name.
METADATA_NAME = re.compile(
    r"|unnamed\d+|index|idx|(?:k?fold|split|subset|set|usage|partition)|(?:is)?(?:train|test|val|valid)"
    r"|notes?|comments?|description|date|width|height|group|pathroot"
)


def normalise_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())
