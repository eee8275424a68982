"""Exit 0 if the Dask process whose HTTP server is at the given HOST:PORT answers."""

import sys
from http.client import HTTPConnection

connection = HTTPConnection(sys.argv[1], timeout=5)
connection.request("GET", "/health")
sys.exit(connection.getresponse().status != 200)
