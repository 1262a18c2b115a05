"""Prints a JUnit file's test cases as JSON: [class, name, result, message, text]."""

import json
import sys
from xml.etree import ElementTree

rows = []
for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
    results = [[result.tag, result.get("message"), result.text] for result in case]
    rows.append([case.get("classname"), case.get("name"), *(results[0] if results else ["pass"])])
print(json.dumps(rows))
