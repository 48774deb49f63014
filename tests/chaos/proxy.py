"""A loopback proxy that knows Postgres's and Kafka's framing, so it can stop a client at a step.

A step is the name of a ledger query or of a Kafka request. It can be caught at three moments:

    before   the request is held back
    midway   Postgres has run the statement, but the Sync that would commit it is held back
    after    the server has done it, and the answer is held back
"""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import uvloop

import tallygate_sql
from tallygate_worker.ledger.queries import statement

HOST = "127.0.0.1"
_KAFKA_STEPS = {
    0: "Produce",
    1: "Fetch",
    8: "OffsetCommit",
    11: "JoinGroup",
    14: "SyncGroup",
    22: "InitProducerId",
    24: "AddPartitionsToTxn",
    26: "EndTxn",
}
_SYNC = b"S\0\0\0\4"
_GONE = (OSError, EOFError, RuntimeError)


class NotReached(Exception):
    """No client got to the step in time."""


class Link:
    """One client's connection. Its public methods are for other threads."""

    def __init__(self, proxy, client, server):
        self._proxy = proxy
        self._from_client, self._to_client = client
        self._from_server, self._to_server = server
        self.port = self._to_client.get_extra_info("peername")[1]
        self.sending, self.answering = asyncio.Event(), asyncio.Event()
        self._on_answer = None
        self._resume()

    def _resume(self):
        self.sending.set()
        self.answering.set()

    def _cut(self):
        self._to_client.close()
        self._to_server.close()
        self._resume()

    def resume(self):
        self._proxy.call(self._resume)

    def cut(self):
        """Close both ends, and drop whatever is held back."""
        self._proxy.call(self._cut)

    def hang_up_on_client(self):
        """The server sees nothing, and still gets the held request on `resume`."""
        self._proxy.call(self._to_client.close)

    def silence(self):
        self._proxy.call(self.sending.clear)
        self._proxy.call(self.answering.clear)

    async def relay(self):
        answers = asyncio.create_task(self._relay_answers())
        with suppress(*_GONE):
            async for step, request in self._requests():
                await self._relay_request(step, request)
        self._cut()
        await answers

    async def _relay_request(self, step, request):
        await self.sending.wait()
        moment, caught = self._proxy.sprung(step)
        if moment == "after":
            self.answering.clear()
            self._on_answer = caught
        elif moment is not None:
            if moment == "midway":
                self._to_server.write(request.removesuffix(_SYNC))
                request = _SYNC
            self.sending.clear()
            caught.set_result(self)
            await self.sending.wait()
        if not self._to_server.is_closing():
            self._to_server.write(request)

    async def _relay_answers(self):
        with suppress(*_GONE):
            while answer := await self._answer():
                if caught := self._on_answer:
                    self._on_answer = None
                    caught.set_result(self)
                await self.answering.wait()
                self._to_client.write(answer)
                await self._to_client.drain()
        if self._on_answer:
            self._on_answer.set_exception(NotReached())
        await self.answering.wait()
        self._cut()


class _PostgresLink(Link):
    async def _requests(self):
        read = self._from_client.readexactly
        length = await read(4)
        yield None, length + await read(int.from_bytes(length) - 4)
        statements, step, request = {}, None, b""
        while True:
            head = await read(5)
            body = await read(int.from_bytes(head[1:]) - 4)
            request += head + body
            if head[:1] == b"P":
                name, text, _ = body.split(b"\0", 2)
                statements[name] = self._proxy.query_names.get(text)
            elif head[:1] == b"B":
                step = statements.get(body[:200].split(b"\0")[1])
            elif head[:1] not in b"DEC":
                yield step, request
                step, request = None, b""

    async def _answer(self):
        return await self._from_server.read(1 << 18)


async def _frame(reader):
    length = await reader.readexactly(4)
    return length + await reader.readexactly(int.from_bytes(length))


class _KafkaLink(Link):
    async def _requests(self):
        while True:
            request = await _frame(self._from_client)
            yield _KAFKA_STEPS.get(int.from_bytes(request[4:6])), request

    async def _answer(self):
        """Brokers' addresses are replaced with the proxy's, so that clients stay behind it."""
        answer = await _frame(self._from_server)
        for port, ours in self._proxy.broker_ports.items():
            answer = answer.replace(*(HOST.encode() + n.to_bytes(4) for n in (port, ours)))
        return answer


class Proxy:
    """Stands before a deployment's Postgres and brokers, for the workers that it starts."""

    def __init__(self, deployment):
        self._deployment = deployment
        queries = tallygate_sql.queries(deployment.name)
        self.query_names = {statement(text).text.encode(): name for name, text in queries.items()}
        self.broker_ports = {}
        self._links = set()
        self._traps = {}
        self._cut_off = {}
        self._refused = {}
        self._servers = []
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.call = self._loop.call_soon_threadsafe

    def __enter__(self):
        self._thread.start()
        deployment = self._deployment
        for address in deployment.bootstrap_servers.split(","):
            port = int(address.rpartition(":")[2])
            self.broker_ports[port] = self._run(self._listen(port, "kafka"))
        port = urlsplit(deployment.dsn).port
        dsn = deployment.dsn.replace(f":{port}/", f":{self._run(self._listen(port, 'postgres'))}/")
        deployment.environment |= {
            "TALLYGATE_POSTGRES__DSN": f"{dsn}?sslmode=disable",
            "TALLYGATE_KAFKA__BOOTSTRAP_SERVERS": ",".join(
                f"{HOST}:{port}" for port in self.broker_ports.values()
            ),
        }
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self.call(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _close(self):
        for server in self._servers:
            server.close()
        for link in self._links:
            link.cut()
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=5)

    async def _listen(self, port, service):
        async def serve(*client):
            try:
                server = await asyncio.open_connection(HOST, port)
                link = (_KafkaLink if service == "kafka" else _PostgresLink)(self, client, server)
            except (OSError, TypeError):  # The server is down, or the client has left.
                client[1].close()
                return
            link.service, link.server_port = service, port
            if any(
                link.port in ports_of(w) for w, what in self._cut_off.items() if what == service
            ):
                link.sending.clear()
            if service in self._refused and self._is_of(link, self._refused[service]):
                link.cut()
                link.sending.clear()
            self._links.add(link)
            await link.relay()
            self._links.remove(link)

        self._servers.append(await asyncio.start_server(serve, HOST, 0))
        return self._servers[-1].sockets[0].getsockname()[1]

    def sprung(self, step):
        while traps := self._traps.get(step):
            moment, caught = traps.pop()
            if caught.set_running_or_notify_cancel():
                return moment, caught
        return None, None

    def arm(self, step, moment):
        """Gives a future of the first link to get there."""
        caught = Future()
        self._traps.setdefault(step, []).append((moment, caught))
        return caught

    @contextmanager
    def catch(self, step, moment, timeout_s=30):
        """Gives the first link to get there, which stands still until the block ends."""
        caught = self.arm(step, moment)
        try:
            link = caught.result(timeout_s)
        except TimeoutError:
            if not caught.cancel():
                caught.add_done_callback(lambda late: late.exception() or late.result().resume())
            raise NotReached from None
        try:
            yield link
        finally:
            link.resume()

    def owner(self, link):
        for worker in self._deployment.workers:
            if link.port in ports_of(worker):
                return worker
        raise NotReached

    def links(self, service, worker=None):
        ports = worker and ports_of(worker)
        ours = [link for link in self._links.copy() if link.service == service]
        return [link for link in ours if worker is None or link.port in ports]

    @staticmethod
    def _is_of(link, worker):
        return worker is None or link.port in ports_of(worker)

    @contextmanager
    def refusing(self, service, worker=None):
        """Every connection, or every one of `worker`'s, is closed at once."""
        self._refused[service] = worker
        try:
            for link in self.links(service, worker):
                link.cut()
            yield
        finally:
            del self._refused[service]

    @contextmanager
    def cut_off(self, worker, service):
        """Nothing passes and nothing is refused. Afterwards, all that was sent arrives late."""
        self._run(self._set_cut_off(worker, service))
        try:
            yield
        finally:
            self._run(self._set_cut_off(worker, None))

    async def _set_cut_off(self, worker, service):
        if service is None:
            for link in self.links(self._cut_off.pop(worker)):
                link.resume()
        else:
            self._cut_off[worker] = service
            for link in self.links(service, worker):
                link.silence()


def ports_of(worker):
    with suppress(psutil.Error):
        if worker.process.poll() is None:
            return {
                each.laddr.port for each in psutil.Process(worker.process.pid).net_connections()
            }
    return set()
