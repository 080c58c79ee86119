"""Agent loops on the real SDKs, and brains for the scripted model to meet them with."""

import json
import os
import urllib.error
import urllib.request
from contextlib import nullcontext

import pytest

from scripted_model import call, say

APIS = ("anthropic", "chat", "responses")
every_way = pytest.mark.parametrize(("api", "stream"), [(api, stream) for api in APIS for stream in (False, True)])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


class OllamaClient:
    """Ollama's own client is not in the test extra. Like that one, this reads every line of a stream as JSON."""

    def post(self, path, body):
        request = urllib.request.Request(os.environ["OLLAMA_HOST"] + path, json.dumps(body).encode())
        try:
            answer = urllib.request.build_opener().open(request)  # a new one reads today's proxy variables
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return [json.loads(line) for line in answer]

    def chat(self, request, stream):
        lines = self.post("/api/chat", request | {"stream": stream})
        assert lines[-1].get("done"), lines
        said = {name: "".join(line["message"].get(name, "") for line in lines) for name in ("thinking", "content")}
        calls = [each for line in lines for each in line["message"].get("tool_calls", ())]
        return {name: value for name, value in {"role": "assistant", **said, "tool_calls": calls}.items() if value}


def client_for(api, **options):
    if api == "ollama":
        return nullcontext(OllamaClient())
    # An SDK takes seconds to load, so an agent in a process of its own loads only the one that it uses.
    if api == "anthropic":
        import anthropic

        return anthropic.Anthropic(**options)
    import openai

    return openai.OpenAI(**options)


def request_for(api, history, system="Be brief.", model="claude-haiku-4-5", names=("read",), settings=None):
    return _request_for(api, history, system, model, names) | (settings or {})


def _request_for(api, history, system, model, names):
    if api == "anthropic":
        tools = [{"name": name, "description": "Read a file.", "input_schema": SCHEMA} for name in names]
        return {"model": model, "max_tokens": 200, "system": system, "tools": tools, "messages": history}
    tools = [{"name": name, "description": "Read a file.", "parameters": SCHEMA} for name in names]
    if api in ("chat", "ollama"):
        messages = [{"role": "system", "content": system}, *history]
        return {
            "model": model,
            **({"max_completion_tokens": 200} if api == "chat" else {"options": {"num_predict": 200}}),
            "tools": [{"type": "function", "function": tool} for tool in tools],
            "messages": messages,
        }
    return {
        "model": model,
        "max_output_tokens": 200,
        "instructions": system,
        "tools": [{"type": "function", **tool} for tool in tools],
        "input": history,
    }


def ask(client, api, request, stream=False):
    if api == "ollama":
        return client.chat(request, stream)
    endpoint = client.messages if api == "anthropic" else client.chat.completions if api == "chat" else client.responses
    if not stream:
        return endpoint.create(**request)
    if api == "chat":
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        for chunk in endpoint.create(**request, stream=True):
            state.handle_chunk(chunk)
        return state.get_final_completion()
    with endpoint.stream(**request) as events:
        return events.get_final_message() if api == "anthropic" else events.get_final_response()


def parts_of(api, reply):
    """A reply's text, its calls as (id, name, args), and the messages that repeat it."""
    if api == "ollama":
        functions = [each["function"] for each in reply.get("tool_calls", ())]
        return reply.get("content", ""), [(f["name"], f["name"], f["arguments"]) for f in functions], [reply]
    if api == "anthropic":
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, calls, [{"role": "assistant", "content": reply.content}]
    if api == "chat":
        message = reply.choices[0].message
        calls = [
            (each.id, each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or ()
        ]
        return message.content or "", calls, [message]
    calls = [
        (item.call_id, item.name, json.loads(item.arguments)) for item in reply.output if item.type == "function_call"
    ]
    return reply.output_text, calls, list(reply.output)


def results_for(api, answers):
    if api == "ollama":
        return [{"role": "tool", "tool_name": name, "content": text} for name, text in answers]
    if api == "anthropic":
        return [
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": id_, "content": text} for id_, text in answers],
            }
        ]
    if api == "chat":
        return [{"role": "tool", "tool_call_id": id_, "content": text} for id_, text in answers]
    return [{"type": "function_call_output", "call_id": id_, "output": text} for id_, text in answers]


def failing(name, args):
    return "ERROR: try again" if args.get("path") == "bad" else f"the text of {args.get('path')}"


def agent(
    run_tool=failing,
    api="anthropic",
    stream=False,
    prompt="Go.",
    turns=80,
    held=False,
    trim=None,
    client=None,
    refer=False,
    **setup,
):
    """Run a loop, and give all that it got: each reply's text and calls.

    With `held`, the server keeps the history. With `refer`, the history only names the items of earlier replies.
    """
    history, got, extra = [{"role": "user", "content": prompt}], [], {}
    with client_for(api) if client is None else nullcontext(client) as sdk:
        for _ in range(turns):
            reply = ask(sdk, api, request_for(api, history, **setup) | extra, stream)
            text, calls, echo = parts_of(api, reply)
            echo = [{"type": "item_reference", "id": item.id} for item in echo] if refer else echo
            got.append((text, calls))
            if not calls:
                break
            results = results_for(api, [(id_, run_tool(name, args)) for id_, name, args in calls])
            history, extra = (
                (results, {"previous_response_id": reply.id}) if held else ([*history, *echo, *results], {})
            )
            history = history[:1] + history[1:][-trim:] if trim else history
    return got


def script(*turns):
    """A brain that makes these turns' reads, each a string of paths, whatever comes back, and then answers."""
    ends = [sum(len(turn.split()) for turn in turns[:count]) for count in range(len(turns))]

    def brain(seen):
        if len(seen.steps) not in ends:
            return [say("Done.")]
        return [say("Reading. "), *(call("read", path=path) for path in turns[ends.index(len(seen.steps))].split())]

    return brain


def retrying(seen):
    """Reads "bad" four times, unless it is refused; then it reads "other" and answers."""
    if seen.steps and seen.steps[-1][1]["path"] == "other":
        return [say("Done.")]
    gives_up = len(seen.steps) == 4 or any("refused" in result or "is not working" in result for result in seen.results)
    return [say("Reading. "), call("read", path="other" if gives_up else "bad")]


def stubborn(seen):
    return [call("read", path="bad")]


def endless(seen):
    return [call("read", path=f"page-{len(seen.steps)}")]
