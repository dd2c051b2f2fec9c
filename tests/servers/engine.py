"""engine.py PORT_FILE FOLDER: ClickHouse's HTTP interface, as far as palpatine uses it, on the
current engine. chdb has that engine, but only in process."""

import sys
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session
from common import Reply, serve

port_file, folder = sys.argv[1:]
session = Session(folder)


def answer(request, body):
    settings = dict(parse_qsl(urlsplit(request.path).query))
    settings.pop("wait_end_of_query", None)
    insert = settings.pop("query", None)
    if insert:
        # An insert has its statement in the address and its rows in the body. chdb reads a file.
        with open("rows", "wb") as file:
            file.write(body)
        listed = ", ".join(f"{name} = {value}" for name, value in settings.items())
        statement = insert.replace(" FORMAT ", f" FROM INFILE 'rows' SETTINGS {listed} FORMAT ")
    else:
        statement = body.decode()
    try:
        return Reply(200, session.query(statement, "TabSeparated").bytes())
    except RuntimeError as error:
        return Reply(500, str(error).encode())


serve(port_file, answer)
