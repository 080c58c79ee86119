"""A tool loop on Vertex AI or Foundry. Arguments: "vertex", "foundry" or "gemini", then "stream" or "pieces".

The clients take their settings from the environment, but for an address in ADDRESS.
"""

import os
import sys

address, streams = os.environ.get("ADDRESS"), len(sys.argv) > 2
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def read(path):
    print("ran", path, file=sys.stderr)
    return "ERROR: try again" if path == "bad" else f"the text of {path}"


def with_claude(client, model):
    messages = [{"role": "user", "content": "Go."}]
    request = {"model": model, "messages": messages, "tools": [{"name": "read", "input_schema": SCHEMA}]}
    client.messages.count_tokens(**request)
    while True:
        if streams:
            with client.messages.stream(max_tokens=200, **request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(max_tokens=200, **request)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[-1].text
        results = [{"type": "tool_result", "tool_use_id": each.id, "content": read(**each.input)} for each in calls]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def paths_in(calls):
    paths = []
    for call in calls:
        if call.name:
            paths.append((call.args or {}).get("path", ""))
        paths[-1] += "".join(bit.string_value for bit in call.partial_args or ())
    return paths


def with_gemini(client):
    config = {
        "tools": [{"function_declarations": [{"name": "read", "parameters_json_schema": SCHEMA}]}],
        "automatic_function_calling": {"disable": True},
        "max_output_tokens": 200,
    }
    if "pieces" in sys.argv:
        config["tool_config"] = {"function_calling_config": {"stream_function_call_arguments": True}}
    contents = [{"role": "user", "parts": [{"text": "Go."}]}]
    while True:
        request = {"model": "gemini-3-pro-preview", "contents": contents, "config": config}
        models = client.models
        chunks = list(models.generate_content_stream(**request)) if streams else [models.generate_content(**request)]
        paths = paths_in(call for chunk in chunks for call in chunk.function_calls or ())
        if not paths:
            return "".join(chunk.text or "" for chunk in chunks)
        results = [{"function_response": {"name": "read", "response": {"result": read(path)}}} for path in paths]
        contents += [*(chunk.candidates[0].content for chunk in chunks), {"role": "user", "parts": results}]


if sys.argv[1] == "gemini":
    from google import genai

    # Given an address, the client keeps a project only if that is in the code too.
    place = {"project": os.environ.get("GOOGLE_CLOUD_PROJECT"), "location": os.environ.get("GOOGLE_CLOUD_LOCATION")}
    print(
        with_gemini(
            genai.Client(vertexai=True, http_options={"base_url": address}, **place) if address else genai.Client()
        )
    )
elif sys.argv[1] == "vertex":
    from anthropic import AnthropicVertex

    print(with_claude(AnthropicVertex(base_url=address and f"{address}/v1"), "claude-sonnet-4-5@20250929"))
else:
    from anthropic import AnthropicFoundry

    print(with_claude(AnthropicFoundry(base_url=address and f"{address}/anthropic"), "claude-sonnet-4-5"))
