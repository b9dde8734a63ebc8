"""What a recipe asks of its tables' readers."""

from batchmill.kinds.chat.recipe import ChatRecipe
from batchmill.tabular.cells import Nested
from batchmill.tabular.reader import Needs

_MESSAGES = Nested(("role", "from"), verbatim=("arguments",))
_TOOLS = Nested(("type", "name", "function"), is_ordered=True, verbatim=("parameters",))


def table_needs(recipe: ChatRecipe) -> Needs:
    columns = recipe.column_names()
    return Needs(
        columns=list(recipe.inputs.values()),
        optional=(),
        identity=[columns[name] for name in sorted(columns) if name != "tools"],
        compared=list(columns.values()),
        layout='Name yours in `inputs`, as in `inputs = { prompt = "question", completion = "answer" }`.',
        nested={own: _TOOLS if name == "tools" else _MESSAGES for name, own in columns.items()},
        forms=[[columns.get(name, name) for name in form] for form in recipe.forms()],
        extras=list(columns.values()),
    )
