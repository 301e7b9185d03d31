"""A webhook for push notifications. It prints its URL, and then each body that it is sent."""

from http.server import BaseHTTPRequestHandler, HTTPServer


class Printer(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Printer)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
