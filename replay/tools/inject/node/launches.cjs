// Tells the run of each program that this process starts, as replay_hook/launches.py does.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const WHOLE_WRITE_BYTES = 4096; // a longer line may be mixed with another process's
const WORDS_TOLD = 6; // enough for a shell's options and its command line
// The packages that start a program for their own needs.
const SELF_SERVING =
  /node_modules\/(google-auth-library|@aws-sdk|@azure|detect-libc|@modelcontextprotocol|@anthropic-ai\/claude-agent-sdk)\//;

const pipePath = path.join(path.dirname(process.env.REPLAY_CA), `${path.basename(process.env.REPLAY_PROXY)}.programs`);

function tell(words) {
  const lines = [words, words.slice(0, 1), []].map((told) => `${JSON.stringify([process.pid, told, null])}\n`);
  const line = lines.find((each) => Buffer.byteLength(each) <= WHOLE_WRITE_BYTES);
  let pipe;
  try {
    pipe = fs.openSync(pipePath, fs.constants.O_WRONLY | fs.constants.O_NONBLOCK);
    fs.writeSync(pipe, line);
  } catch {
    // The pipe exists only while a run wants to know.
  } finally {
    if (pipe !== undefined) fs.closeSync(pipe);
  }
}

/** Tell of a command. A library's own is told with no words. */
function starting(words) {
  const frames = String(new Error().stack).split("\n").slice(1);
  const caller = frames.find((frame) => !frame.includes(__dirname) && !/[ (]node:|\/cross-spawn\//.test(frame));
  tell(SELF_SERVING.test(caller) ? [] : words.slice(0, WORDS_TOLD).map(String));
}

module.exports = { starting };
