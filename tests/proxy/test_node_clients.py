"""Node's clients, with the model's address in the agent's code."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import trustme

from replay import load
from replay.runner import proxy_variables

from environments import NODE_CLIENTS, node_modules_with, node_of_version
from fake_model import Model
from harness import KEY, ROOT, replay
from scripted_model import serving
from talk import script, stubborn

pytestmark = pytest.mark.outside
QUESTION = json.dumps({"model": "scripted", "messages": [{"role": "user", "content": "Go."}]})
ASK = f"const ask = (base) => fetch(`${{base}}/v1/chat/completions`, {{method: 'POST', body: {QUESTION!r}}});"


@pytest.fixture(autouse=True)
def agent():
    Path("node_modules").symlink_to(node_modules_with(*NODE_CLIENTS))
    shutil.copy(ROOT / "tests" / "agents" / "node_clients.mjs", "agent.mjs")


def node_of(version):
    return "node" if version == "installed" else node_of_version(version)


def program(text, name="program.mjs"):
    Path(name).write_text(ASK + text)
    return f"-- node {name}"


def test_a_streaming_agent_with_tools_is_recorded_played_and_stopped(model, internet):
    command = f"-- node agent.mjs vercel {internet.serve(model)}"
    model.brain = script("a", "b")
    assert replay(f"record -o run.jsonl {command}").stdout == "Done.\n"
    assert [each.result for each in load("run.jsonl").calls] == ["the text of a", "the text of b"]
    played = replay(f"play run.jsonl --tools live {command}")
    assert (played.stdout, "exactly as recorded" in played.stderr, len(model.seen)) == ("Done.\n", True, 3)
    model.brain = stubborn
    assert "spiral stopped this run" in replay(f"record -o guarded.jsonl --guard spiral {command}", 3).stdout


@pytest.mark.parametrize("version", ["installed", 22, 24])
def test_no_client_takes_a_model_call_past_the_proxy_on_a_connection_that_it_had(model, internet, version):
    clients = ["fetch", "http", "own-agent", "undici", "undici-proxy", "proxy-agent", "http2"]
    runs = [(client, internet.serve(model, f"{client}.test")) for client in clients]
    runs += [(client, model.url) for client in ("fetch", "own-agent", "http2")]
    model.brain = script("a")
    Path("all.sh").write_text("".join(f"{node_of(version)} agent.mjs {client} {url}\n" for client, url in runs))
    done = replay("record -o run.jsonl -- sh -e all.sh")
    assert done.stdout == "Done.\n" * len(runs)
    assert len(load("run.jsonl").turns) == len(model.seen) == 2 * len(runs)
    assert "Warning" not in done.stderr


def test_azures_key_goes_only_to_its_own_host(model, internet, monkeypatch):
    model.brain = script("a")
    monkeypatch.delenv("OPENAI_BASE_URL")  # with it, the SDK refuses an endpoint
    done = replay(f"record -o run.jsonl -- node agent.mjs azure {internet.serve(model, 'my-resource.test')}")
    assert (done.stdout, len(load("run.jsonl").turns)) == ("Done.\n", 2)
    assert {(seen.headers["host"], seen.headers["api-key"]) for seen in model.seen} == {
        ("my-resource.test", "the-key-for-azure")
    }
    assert set(internet.asked) == {"CONNECT my-resource.test:443"}
    assert "the-key-for-azure" not in Path("run.jsonl").read_text()


def test_a_tools_traffic_passes_and_is_not_stored(model, internet):
    with serving(shop := Model()):
        command = program(f"""
            import https from "node:https";
            await ask("{model.url}");
            for (const base of ["{internet.serve(shop, "shop.test")}", "{shop.url}"]) {{
              const answer = await fetch(`${{base}}/orders`, {{method: "POST", body: '{{"item": "a-private-order"}}'}});
              console.log((await answer.json()).access_token);
            }}
            https.get("https://shop.test/", (got) => console.log(got.resume().socket.getPeerCertificate().issuer.O));
        """)
        model.brain = script()
        said = replay(f"record -o run.jsonl {command}").stdout.splitlines()
        assert said == ["a-token-from-a-login"] * 2 + [f"trustme v{trustme.__version__}"]
        assert replay(f"play run.jsonl --tools live {command}").stdout.splitlines() == said
    assert shop.others == ["/orders", "/orders", "/"] * 2
    assert not any(word in Path("run.jsonl").read_text() for word in ("orders", "a-private-order", "shop.test"))


@pytest.mark.parametrize("how", ["fetch", "undici's proxy", "an HTTPS proxy agent", "an HTTP proxy agent"])
def test_a_model_call_to_a_new_host_does_not_get_past_a_play(model, internet, how):
    """Not even through a proxy that the agent's code names."""
    model.brain, first = script(), f'await ask("{model.url}");'
    replay(f"record -o run.jsonl {program(first)}")
    internet.serve(model, "new.test")
    command = program(f"""
        import http from "node:http";
        import https from "node:https";
        import {{ HttpProxyAgent }} from "http-proxy-agent";
        import {{ HttpsProxyAgent }} from "https-proxy-agent";
        import {{ ProxyAgent, request }} from "undici";
        const [method, proxy, place, body] = ["POST", "{internet.url}", "//new.test/v1/chat/completions", {QUESTION!r}];
        const send = (web, agent) =>
          web.request(web.globalAgent.protocol + place, {{method, agent}}, (got) => got.resume()).end(body);
        {first}
        ({{
          fetch: () => ask("https://new.test"),
          "undici's proxy": () => request("https:" + place, {{method, body, dispatcher: new ProxyAgent(proxy)}}),
          "an HTTPS proxy agent": () => send(https, new HttpsProxyAgent(proxy)),
          "an HTTP proxy agent": () => send(http, new HttpProxyAgent(proxy)),
        }})["{how}"]();
    """)
    assert "turn 2" in replay(f"play run.jsonl --tools live {command}", 1).stderr
    assert len(model.seen) == 1


def test_a_child_with_a_cleaned_environment_is_recorded_and_gets_no_key(model, internet):
    url, model.brain = internet.serve(model), script()
    program(f'await ask("{url}"); console.log(JSON.stringify(process.env));', "server.mjs")
    command = program("""
        import { spawn, spawnSync } from "node:child_process";
        const options = {env: {OWN: "a=b", NODE_OPTIONS: "--no-warnings"}, stdio: "inherit"};
        spawnSync(process.execPath, ["server.mjs"], options);
        spawn(process.execPath, ["server.mjs"], options);
    """)
    first, second = map(json.loads, replay(f"record -o run.jsonl {command}").stdout.splitlines())
    assert first == second
    assert (first["OWN"], first["NODE_OPTIONS"]) == ("a=b", proxy_variables.node_options("--no-warnings"))
    assert KEY not in first.values()
    assert len(load("run.jsonl").turns) == 2


@pytest.mark.parametrize("trust", ["ca: fs.readFileSync('own.pem')", "rejectUnauthorized: false"])
def test_a_client_keeps_the_trust_that_its_code_gives(model, internet, trust):
    own, model.brain = trustme.CA(), script()
    own.cert_pem.write_to_path("own.pem")
    command = program(f"""
        import fs from "node:fs";
        import {{ Agent, fetch }} from "undici";
        const options = {{method: "POST", body: {QUESTION!r}, dispatcher: new Agent({{connect: {{{trust}}}}})}};
        console.log((await fetch("{internet.serve(model, authority=own)}/v1/chat/completions", options)).status);
    """)
    assert replay(f"record -o run.jsonl {command}").stdout == "200\n"
    assert len(load("run.jsonl").turns) == 1


def test_what_is_no_model_call_works_as_it_did(model):
    """A Unix socket, a server that speaks first, HTTP/2, a forbidden host and a time-out."""
    model.brain = script()
    command = program(f"""
        import {{ once }} from "node:events";
        import http from "node:http";
        import http2 from "node:http2";
        import net from "node:net";
        import {{ text }} from "node:stream/consumers";
        const listening = (each, ...at) => once(each.unref().listen(...at), "listening").then(() => each.address());
        const answering = (asked, answer) => asked.url === "/never" || answer.end(asked.httpVersion);
        const get = (options) => once(http.get(options), "response").then(([got]) => text(got), String);
        await ask("{model.url}");

        await listening(http.createServer(answering), "own.sock");
        console.log(await get({{socketPath: "own.sock", agent: false}}));

        const greeter = await listening(net.createServer((socket) => socket.end("hello")), 0, "127.0.0.1");
        const socket = net.connect(greeter.port, "127.0.0.1");
        console.log(socket instanceof net.Socket, await text(socket));

        const second = await listening(http2.createServer(answering), 0, "127.0.0.1");
        const session = http2.connect(`http://127.0.0.1:${{second.port}}`);
        console.log(await text(session.request({{":path": "/"}})));
        session.close();

        const {{ port }} = await listening(http.createServer(answering), 0, "127.0.0.1");
        const lookup = (host, options, done) => done(new Error("forbidden"));
        console.log(await get({{host: "localhost", port, lookup}}));
        const slow = http.get({{host: "127.0.0.1", port, path: "/never", timeout: 50}}).on("error", () => {{}});
        await once(slow, "timeout");
        slow.destroy();
    """)
    assert replay(f"record -o run.jsonl {command}").stdout == "1.1\ntrue hello\n2.0\nError: forbidden\n"


def test_the_users_own_options_hold(model, monkeypatch):
    model.brain = script()
    Path("own script.cjs").write_text("console.log('mine');")
    monkeypatch.setenv("NODE_OPTIONS", '--require "./own script.cjs"')
    assert replay(f"""record -o run.jsonl {program(f'await ask("{model.url}");')}""").stdout == "mine\n"


def test_the_script_loads_from_a_path_with_spaces_and_quotes(monkeypatch):
    hook = proxy_variables.NODE_HOOK
    copy = shutil.copytree(hook.parent, Path('my "own" \\ folder').absolute()) / hook.name
    monkeypatch.setattr(proxy_variables, "NODE_HOOK", copy)
    variables = os.environ | {"NODE_OPTIONS": proxy_variables.node_options("")}
    loaded = subprocess.check_output(["node", "-p", "Object.keys(require.cache)[0]"], env=variables, text=True)
    assert loaded == f"{copy}\n"
