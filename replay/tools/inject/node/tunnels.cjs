// Connections to HTTP servers, made through the proxy. Those to a database or a Unix socket are left as they are.
"use strict";

const net = require("node:net");
const { Duplex } = require("node:stream");

const proxy = new URL(process.env.REPLAY_PROXY);
const token = proxy.pathname.slice(1);
const authorityFile = process.env.REPLAY_CA;
const modelPaths = new RegExp(process.env.REPLAY_MODEL_PATHS);
const connectDirectly = net.connect;

const httpServers = new Set(); // each as "host:port"
const modelServers = new Set();
const modelPorts = new Map(); // by host, for a client that names no port when it starts TLS
const secureSockets = new Map(); // each with its host
const reported = new Set();
let reports = Promise.resolve(); // settles when the proxy knows of every model server so far
let authority;

const bare = (host) => (host || "localhost").replace(/^\[|\]$/g, "").toLowerCase();
const addressOf = (host, port) => `${net.isIPv6(bare(host)) ? `[${bare(host)}]` : bare(host)}:${Number(port)}`;
const isProxy = (host, port) => addressOf(host, port) === proxy.host;
const isModelPath = (path) => modelPaths.test(String(path).split("?")[0]);
const ourCertificate = () => (authority ??= require("node:fs").readFileSync(authorityFile, "utf8"));

/** Note a request that a client is about to send, so that its connection comes to the proxy. */
function expectRequest({ host, port, isSecure, path }) {
  if (isProxy(host, port)) return;
  const address = addressOf(host, port);
  httpServers.add(address);
  // The proxy reads all plain HTTP, so it needs no word of that.
  if (!isSecure || modelServers.has(address) || !isModelPath(path)) return;
  modelServers.add(address);
  modelPorts.set(bare(host), port);
  report({ host: address });
  // The client picks a pooled connection before the proxy could close it.
  for (const [socket, to] of secureSockets) {
    if (to.host === bare(host) && (to.port ?? Number(port)) === Number(port) && isUnread(socket)) socket.destroy();
  }
}

function report(fields) {
  const body = JSON.stringify(fields);
  if (reported.has(body)) return;
  reported.add(body);
  const head = [
    `POST /${token}/hook/model-host HTTP/1.1`,
    `Host: ${proxy.host}`,
    "Connection: close",
    "Content-Type: application/json",
    `Content-Length: ${Buffer.byteLength(body)}`,
  ];
  const answered = new Promise((resolve) => {
    const socket = connectDirectly(proxy.port, proxy.hostname);
    // If the proxy is gone, the call itself fails next.
    socket.on("error", resolve).on("close", resolve).resume();
    socket.write(`${head.join("\r\n")}\r\n\r\n${body}`);
  });
  reports = Promise.all([reports, answered]);
}

/** The proxy checks a model server's certificate in the client's place, so it must trust what the client does. */
function reportTrust(address, { ca, rejectUnauthorized = process.env.NODE_TLS_REJECT_UNAUTHORIZED !== "0" }) {
  if (!modelServers.has(address)) return;
  if (rejectUnauthorized === false) report({ host: address, verify: false });
  else if (ca) report({ host: address, authorities: [ca].flat().join("\n") });
}

function isUnread(socket) {
  const { X509Certificate } = require("node:crypto");
  // Not getPeerX509Certificate, after which some versions of Node have lost the certificate.
  const shown = socket.getPeerCertificate()?.raw;
  return Boolean(shown) && !new X509Certificate(shown).checkIssued(new X509Certificate(ourCertificate()));
}

/** Stands for a socket to a server. It is connected once the proxy has answered its CONNECT. */
class Tunnel extends Duplex {
  connecting = true;
  #socket;

  constructor(options) {
    super({ allowHalfOpen: false });
    this.#socket = connectDirectly({ host: proxy.hostname, port: proxy.port, noDelay: true });
    this.#socket.on("error", (error) => this.destroy(error)).on("timeout", () => this.emit("timeout"));
    if (options.timeout) this.setTimeout(options.timeout);
    this.#open(options).catch((error) => this.destroy(error));
  }

  async #open({ host, port, lookup }) {
    const address = addressOf(host, port);
    // The proxy finds the address, but a tool's own look-up may be there to forbid some.
    if (lookup && !net.isIP(bare(host)) && !modelServers.has(address)) {
      await require("node:util").promisify(lookup)(bare(host), { all: true });
    }
    await reports;
    const password = Buffer.from(`replay:${token}`).toString("base64");
    this.#socket.write(`CONNECT ${address} HTTP/1.1\r\nHost: ${address}\r\nProxy-Authorization: Basic ${password}\r\n\r\n`);
    const status = (await headFrom(this.#socket)).split("\r\n")[0].replace(/^\S+ /, "");
    if (!status.startsWith("200")) {
      const code = "ECONNREFUSED";
      const message = `connect ${code} ${address} (replay's proxy answered ${status || "nothing"})`;
      throw Object.assign(new Error(message), { code, syscall: "connect", address: bare(host), port: Number(port) });
    }
    this.#socket.on("data", (chunk) => this.push(chunk) || this.#socket.pause()).on("end", () => this.push(null));
    this.#socket.resume();
    this.connecting = false;
    this.emit("connect");
    this.emit("ready");
  }

  #whenConnected(action) {
    if (this.connecting) this.once("connect", action);
    else action();
  }

  _read() {
    if (!this.connecting) this.#socket.resume();
  }

  _write(chunk, encoding, done) {
    this.#whenConnected(() => this.#socket.write(chunk, done));
  }

  _final(done) {
    this.#whenConnected(() => this.#socket.end(() => done()));
  }

  _destroy(error, done) {
    this.#socket.destroy();
    done(error);
  }

  destroySoon() {
    this.end(() => this.destroy());
  }

  setTimeout(milliseconds, listener) {
    this.timeout = milliseconds;
    this.#socket.setTimeout(milliseconds);
    if (listener) this[milliseconds ? "once" : "removeListener"]("timeout", listener);
    return this;
  }

  address() {
    return this.#socket.address();
  }

  static {
    for (const name of ["ref", "unref", "setNoDelay", "setKeepAlive"]) {
      this.prototype[name] = function (...args) {
        this.#socket[name](...args);
        return this;
      };
    }
  }
}

/** The head of an HTTP response. What follows it stays in the socket. */
function headFrom(socket) {
  return new Promise((resolve) => {
    let received = Buffer.alloc(0);
    socket.once("close", () => resolve(""));
    socket.on("data", function take(chunk) {
      received = Buffer.concat([received, chunk]);
      const end = received.indexOf("\r\n\r\n");
      if (end < 0) return;
      socket.off("data", take).pause().unshift(received.subarray(end + 4));
      resolve(received.toString("latin1", 0, end));
    });
  });
}

/** The options and the listener, from any of the forms that net.connect and tls.connect take. */
function readArguments(args) {
  const given = Object.assign({}, ...args.filter((each) => typeof each === "object"));
  const place = typeof args[0] === "object" ? {} : { port: args[0], ...(typeof args[1] === "string" && { host: args[1] }) };
  return [{ ...place, ...given }, args.find((each) => typeof each === "function")];
}

const isForHttp = (options) => !options.path && httpServers.has(addressOf(options.host, options.port));

function patchNet() {
  net.connect = net.createConnection = function connect(...args) {
    const [options, listener] = readArguments(args);
    if (isForHttp(options)) return listener ? new Tunnel(options).once("connect", listener) : new Tunnel(options);
    if (modelServers.size && isProxy(options.host, options.port)) {
      // A client that finds the proxy by itself must wait for the reports too. Only a name is looked up.
      return connectDirectly({ ...options, host: "localhost", lookup: proxyAfterReports }, listener);
    }
    return connectDirectly(...args);
  };
}

function proxyAfterReports(name, options, found) {
  const address = proxy.hostname;
  reports.then(() => (options.all ? found(null, [{ address, family: 4 }]) : found(null, address, 4)));
}

function patchTls(tls) {
  const connectSecurely = tls.connect;
  tls.connect = function connect(...args) {
    const [options, listener] = readArguments(args);
    const host = bare(options.host ?? options.servername);
    const port = options.port ?? modelPorts.get(host);
    reportTrust(addressOf(host, port), options);
    let tunnel;
    if (!options.socket) {
      if (!isForHttp(options)) return connectSecurely(...args);
      tunnel = new Tunnel({ ...options, timeout: 0 });
    } else if (!isProxy(options.socket.remoteAddress, options.socket.remotePort)) {
      if (!modelServers.has(addressOf(host, port))) return connectSecurely(...args);
      // The agent's code names another proxy, which would carry a model call past ours.
      options.socket.destroy();
      tunnel = new Tunnel({ host, port });
    }
    const socket = connectSecurely({ ...trustingUs(options), socket: tunnel ?? options.socket }, listener);
    secureSockets.set(socket, { host, port: options.port && Number(options.port) });
    socket.once("close", () => secureSockets.delete(socket));
    if (tunnel) {
      if (options.timeout) socket.setTimeout(options.timeout);
      // Or an idle connection in a pool would keep the program from ending.
      for (const name of ["ref", "unref"]) socket[name] = () => tunnel[name]() && socket;
    }
    return socket;
  };
}

/** NODE_EXTRA_CA_CERTS does not count for a client that brings its own authorities. */
function trustingUs(options) {
  options.secureContext?.context.addCACert(ourCertificate());
  return options.ca ? { ...options, ca: [options.ca, ourCertificate()].flat() } : options;
}

module.exports = { expectRequest, isModelPath, patchNet, patchTls };
