// Loaded into every Node program of a run, through NODE_OPTIONS. Node's HTTP clients ignore the proxy variables.
"use strict";

const path = require("node:path");

const PASSED_ON = /^(REPLAY_(PROXY|CA|MODEL_PATHS)|(HTTPS?|NO)_PROXY|SSL_CERT_FILE|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS)$/i;

/** `fetch` and every copy of undici, bundled or not, announce their requests. So none has to be loaded here. */
function watchUndici(expectRequest) {
  const channel = require("node:diagnostics_channel").channel("undici:request:create");
  channel.subscribe(({ request }) => {
    if (!URL.canParse(request.origin)) return;
    const { hostname, port, protocol } = new URL(request.origin);
    const isSecure = protocol === "https:";
    expectRequest({ host: hostname, port: port || (isSecure ? 443 : 80), isSecure, path: request.path });
  });
  return channel;
}

function watchHttp(client, expectRequest) {
  const usual = client.globalAgent;
  for (const name of ["request", "get"]) {
    const send = client[name];
    client[name] = function (...args) {
      const options = Object.assign({}, ...args.map(asOptions));
      const isSecure = (options.protocol ?? usual.protocol) === "https:";
      const port = options.port || options.defaultPort || options.agent?.defaultPort || usual.defaultPort;
      const host = options.hostname || options.host;
      if (!options.socketPath) expectRequest({ host, port, isSecure, path: options.path });
      return send.apply(this, args);
    };
  }
}

function asOptions(argument) {
  const isUrl = argument instanceof URL || (typeof argument === "string" && URL.canParse(argument));
  return isUrl ? require("node:url").urlToHttpOptions(new URL(argument)) : typeof argument === "object" && argument;
}

function watchHttp2(http2) {
  const { connect } = http2;
  http2.connect = function (authority, ...rest) {
    const options = rest.find((each) => typeof each === "object") ?? {};
    // gRPC makes its own connections, and reads the proxy variables.
    if (options.createConnection || !URL.canParse(authority)) return connect(authority, ...rest);
    const listener = rest.find((each) => typeof each === "function");
    return require("./http2.cjs").connectSession(connect, new URL(authority), options, listener);
  };
  Object.defineProperties(http2.connect, Object.getOwnPropertyDescriptors(connect)); // for util.promisify
}

/** MCP clients start their servers with a cleaned environment, in which a model call would get past the proxy. */
function keepVariablesInChildren() {
  const children = require("node:child_process");
  const ours = Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)));
  const option = `--require "${__filename.replace(/["\\]/g, "\\$&")}"`;
  const ahead = (first, separator, rest) => (rest?.includes(first) ? rest : [first, rest].filter(Boolean).join(separator));
  const restored = (given) => ({
    ...ours,
    ...given,
    NODE_OPTIONS: ahead(option, " ", given.NODE_OPTIONS),
    PYTHONPATH: ahead(path.dirname(__dirname), path.delimiter, given.PYTHONPATH),
  });

  const { spawn } = children.ChildProcess.prototype;
  children.ChildProcess.prototype.spawn = function (options) {
    const given = Object.fromEntries((options.envPairs ?? []).map((pair) => pair.split(/=(.*)/s, 2)));
    options.envPairs = Object.entries(restored(given)).map((pair) => pair.join("="));
    return spawn.call(this, options);
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const run = children[name];
    children[name] = (...args) => run(...args.map((each) => (each?.env ? { ...each, env: restored(each.env) } : each)));
  }
}

if (process.env.REPLAY_PROXY && process.env.REPLAY_MODEL_PATHS && URL.canParse) {
  const { expectRequest, patchNet, patchTls } = require("./tunnels.cjs");
  patchNet(); // before http is loaded, which keeps the function that it finds
  patchTls(require("node:tls"));
  watchHttp(require("node:http"), expectRequest);
  watchHttp(require("node:https"), expectRequest);
  watchHttp2(require("node:http2"));
  keepVariablesInChildren();
  module.exports.channel = watchUndici(expectRequest); // a channel that nothing refers to is collected
}
