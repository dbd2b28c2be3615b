"""What the readers of JSON and CSV files share: records, and the names of their fields."""

type Record = dict[str, str]  # one row of a file: each field's name, in lower case, and its value


class MissingColumnError(ValueError):
    """The input as a whole lacks the column that was asked for."""


def plain_name(name: str) -> str:
    """A field's name as it is compared: in lower case, with no white space around it.

    Args:
        name: The name as it was typed.
    """
    return name.strip().lower()


def field_names(names: list[str], where: str) -> list[str]:
    """The `plain_name` of each field. No two may be the same, unless they are blank.

    Args:
        names: The names as they were typed.
        where: Their place in the input, for an error message.
    """
    names = [plain_name(name) for name in names]
    for name in names:
        if name and names.count(name) > 1:
            raise ValueError(f"{where}: two fields are named {name!r}; rename one")
    return names
