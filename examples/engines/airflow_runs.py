"""Three runs of `airflow_dag.py`, on an Airflow that is started for them. Needs `habitus up`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import warehouse
from airflow_cluster import Airflow


class Warehouse(BaseHTTPRequestHandler):
    """Each task has a process of its own, so the warehouse is a server here."""

    def do_GET(self) -> None:
        try:
            reply = json.dumps(warehouse.reserve(int(self.path[1:])))
        except warehouse.Overloaded as error:
            self.send_error(error.status_code, str(error))
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.encode())

    def log_message(self, *args: object) -> None:
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Warehouse)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    dags = Path(__file__).with_name("airflow_dag.py").absolute()
    variables = {
        "AIRFLOW__HABITUS__ENABLED": "true",  # the one setting
        "WAREHOUSE_URL": f"http://127.0.0.1:{server.server_port}",
    }
    with (
        TemporaryDirectory() as home,
        Airflow(Path(home), dags, variables) as airflow,
        airflow.running("scheduler"),
    ):
        for order in (1, 2, 3):
            run = airflow.trigger("fulfil", order=order)
            warehouse.show(order, airflow.outcome(run))
