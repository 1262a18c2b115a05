"""Reads recipes as JSON, and prints the first that is not Python, with the reason."""

import json
import sys

for case, recipe in json.load(sys.stdin).items():
    try:
        for source in (*recipe["inputs"], f"{recipe['function'] or 'call'}({recipe['call']})"):
            if "\n" in source or "\r" in source:
                raise ValueError("it spans several lines")
            compile(source, "recipe", "exec")
    except (SyntaxError, ValueError) as error:
        print(json.dumps([case, f"`{source}` is not a line of Python: {error.args[0]}"]))
        break
