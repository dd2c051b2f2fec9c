"""engine.py NAME FOLDER: ClickHouse's HTTP interface, as far as palpatine uses it, on the current
engine. chdb has that engine, but only in process."""

import sys
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session
from common import serve

session = Session(sys.argv[2])


def answer(request, body):
    settings = dict(parse_qsl(urlsplit(request.path).query))
    settings.pop("wait_end_of_query", None)
    statement = settings.pop("query", None)
    if statement:
        with open("rows", "wb") as file:
            file.write(body)
        listed = ", ".join(f"{name} = {value}" for name, value in settings.items())
        statement = statement.replace(" FORMAT ", f" FROM INFILE 'rows' SETTINGS {listed} FORMAT ")
    try:
        return 200, session.query(statement or body.decode(), "TabSeparated").bytes(), {}
    except RuntimeError as error:
        return 500, str(error).encode(), {}


serve(sys.argv[1], answer)
