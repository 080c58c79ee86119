// Loaded into every Node program of a run, through NODE_OPTIONS. Node's HTTP clients ignore the proxy variables.
"use strict";

const path = require("node:path");

const PASSED_ON = /^(REPLAY_(PROXY|MODEL_\w+)|(HTTPS?|NO)_PROXY)$/i; // and each variable that names our certificates

/** `fetch` and every copy of undici, bundled or not, announce their requests. So none has to be loaded here. */
function watchUndici({ expectRequest }) {
  const channel = require("node:diagnostics_channel").channel("undici:request:create");
  channel.subscribe(({ request }) => {
    if (!URL.canParse(request.origin)) return;
    const { hostname, port, protocol } = new URL(request.origin);
    const isSecure = protocol === "https:";
    expectRequest({ host: hostname, port: port || (isSecure ? 443 : 80), isSecure, path: request.path });
  });
  return channel;
}

function watchHttp(client, { expectRequest, isModelPath }) {
  const usual = client.globalAgent;
  for (const name of ["request", "get"]) {
    const send = client[name];
    client[name] = function (...args) {
      const options = Object.assign({}, ...args.map(asOptions));
      const isSecure = (options.protocol ?? usual.protocol) === "https:";
      const port = options.port || options.defaultPort || usual.defaultPort;
      const host = options.hostname || options.host;
      if (options.socketPath) return send.apply(this, args);
      expectRequest({ host, port, isSecure, path: options.path });
      // An agent for a proxy that the code names would take a model call past ours.
      const goesRound = options.agent?.proxy && isModelPath(options.path) && !isSecure;
      return send.apply(this, goesRound ? args.map((each) => (each?.agent ? { ...each, agent: usual } : each)) : args);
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
  const certificates = path.dirname(process.env.REPLAY_CA);
  const isOurs = ([name, value]) => PASSED_ON.test(name) || path.dirname(value) === certificates;
  const ours = Object.fromEntries(Object.entries(process.env).filter(isOurs));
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

function watchChildren({ starting }) {
  const children = require("node:child_process");
  const { spawn } = children.ChildProcess.prototype;
  children.ChildProcess.prototype.spawn = function (options) {
    starting([options.file, ...(options.args ?? []).slice(1)]);
    return spawn.call(this, options);
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const run = children[name];
    children[name] = (file, ...rest) => {
      const words = [file, ...(rest.find(Array.isArray) ?? [])];
      starting(name === "execSync" || rest.some((each) => each?.shell) ? ["sh", "-c", words.join(" ")] : words);
      return run(file, ...rest);
    };
  }
}

if (["PROXY", "CA", "MODEL_PATHS"].every((name) => process.env[`REPLAY_${name}`]) && URL.canParse) {
  const tunnels = require("./tunnels.cjs");
  tunnels.patchNet(); // before http is loaded, which keeps the function that it finds
  tunnels.patchTls(require("node:tls"));
  watchHttp(require("node:http"), tunnels);
  watchHttp(require("node:https"), tunnels);
  watchHttp2(require("node:http2"));
  keepVariablesInChildren();
  watchChildren(require("./launches.cjs"));
  module.exports.channel = watchUndici(tunnels); // a channel that nothing refers to is collected
}
