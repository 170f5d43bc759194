"""Ends TLS before a plain server on loopback: python tls_relay.py CERTIFICATE KEY PORT

It prints its own port, and stops when its input closes. It is a process apart because tests fork, and a child that is
forked while another thread holds one of OpenSSL's locks waits for that lock for ever.
"""

import asyncio
import ssl
import sys
from contextlib import closing, suppress


async def copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def main(certificate, key, port):
    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", int(port))
        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
