// The proxy speaks HTTP/1.1, and AWS's SDK calls Bedrock over HTTP/2. So a server inside this process translates.
"use strict";

const { Duplex, PassThrough, pipeline } = require("node:stream");
const { buffer } = require("node:stream/consumers");
const { expectRequest, isModelPath } = require("./tunnels.cjs");

const HOP_BY_HOP = /^(:.*|connection|keep-alive|proxy-connection|transfer-encoding|upgrade|te)$/;

/** Like http2.connect. The session's first request decides whether it is translated or goes on as it is. */
function connectSession(connect, url, options, listener) {
  const isSecure = url.protocol === "https:";
  const server = { host: url.hostname.replace(/^\[|\]$/g, ""), port: url.port || (isSecure ? 443 : 80), isSecure };
  const [near, far] = streamPair();
  const session = connect(url, { ...options, createConnection: () => near }, listener);
  const { request, ref, unref } = session;
  let route, socket;
  let holdsProgram = true;

  session.request = function (headers = {}, ...rest) {
    const wanted = isModelPath(headers[":path"]) ? "translated" : "direct";
    if (wanted === "translated" && route === "direct") {
      const apart = connectSession(connect, url, options);
      return apart.request(headers, ...rest).once("close", () => apart.close());
    }
    if (!route) {
      route = wanted;
      if (route === "translated") translate(far, server, options);
      else socket = joinDirectly(far, server, options, (error) => session.destroy(error));
      if (!holdsProgram) socket?.unref();
    }
    return request.call(this, headers, ...rest);
  };
  session.ref = function () {
    holdsProgram = true;
    socket?.ref();
    return ref.call(this);
  };
  session.unref = function () {
    holdsProgram = false;
    socket?.unref();
    return unref.call(this);
  };
  return session.once("close", () => socket?.destroy());
}

function streamPair() {
  const [there, back] = [new PassThrough(), new PassThrough()];
  const ends = [Duplex.from({ writable: there, readable: back }), Duplex.from({ writable: back, readable: there })];
  return ends.map((end) => end.on("error", () => {})); // each is aborted when the other closes
}

function joinDirectly(stream, server, options, fail) {
  expectRequest(server);
  const { host, port } = server;
  const join = () => stream.pipe(socket).pipe(stream);
  const joinIfHttp2 = () => {
    if (socket.alpnProtocol === "h2") return join();
    socket.destroy(); // the proxy reads this host
    return translate(stream, server, options);
  };
  const servername = require("node:net").isIP(host) ? undefined : host;
  const socket = server.isSecure
    ? require("node:tls").connect({ servername, ...options, host, port, ALPNProtocols: ["h2", "http/1.1"] }, joinIfHttp2)
    : require("node:net").connect({ host, port }, join);
  return socket.on("error", fail);
}

function translate(stream, { host, port, isSecure }, { ca, rejectUnauthorized }) {
  const client = require(isSecure ? "node:https" : "node:http");
  const trust = { ca, ...(rejectUnauthorized === false && { rejectUnauthorized }) };
  const server = require("node:http2").createServer((asked, answer) => {
    const headers = { ...endToEnd(asked.headers), host: asked.authority };
    const sent = client.request({ ...trust, host, port, method: asked.method, path: asked.url, headers }, (got) => {
      answer.writeHead(got.statusCode, endToEnd(got.headers));
      pipeline(got, answer, () => {});
    });
    sent.on("error", (error) => answer.destroy(error));
    answer.on("close", () => sent.destroy());
    // Given whole, a body gets a length. Some model servers take none without.
    if (isModelPath(asked.url)) buffer(asked).then((body) => sent.end(body), () => sent.destroy());
    else asked.pipe(sent);
  });
  server.emit("connection", stream);
}

const endToEnd = (headers) => Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name)));

module.exports = { connectSession };
