"""Asks a model through one of the real packages, at addresses given in code: with_clients.py PACKAGE URL...

It prints a line for each call: the reply's text, or "refused".
"""

import asyncio
import functools
import sys

KEY = "a-dummy-key-given-in-code"
ACCESS_KEY, SECRET_KEY = "AKIADUMMYDUMMYDUMMY0", "a-dummy-secret-key-0123"  # those of fake_bedrock.py
CLAUDE = {"model": "claude-haiku-4-5", "max_tokens": 99}


def user(prompt):
    return [{"role": "user", "content": prompt}]


def with_anthropic(url, prompt):
    import anthropic

    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        return client.messages.create(**CLAUDE, messages=user(prompt)).content[0].text


def with_anthropic_streaming(url, prompt):
    import anthropic

    async def ask():
        client = anthropic.AsyncAnthropic(base_url=url, api_key=KEY)
        async with client, client.messages.stream(**CLAUDE, messages=user(prompt)) as stream:
            return await stream.get_final_text()

    return asyncio.run(ask())


def with_anthropic_on_bedrock(url, prompt):
    import anthropic

    keys = {"aws_access_key": ACCESS_KEY, "aws_secret_key": SECRET_KEY}
    with anthropic.AnthropicBedrock(base_url=url, aws_region="eu-west-1", **keys) as client:
        return client.messages.create(**CLAUDE, messages=user(prompt)).content[0].text


def with_boto3(url, prompt):
    import boto3

    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    client = boto3.client("bedrock-runtime", endpoint_url=url, region_name="eu-west-1", **keys)
    request = {"modelId": "us.amazon.nova-pro-v1:0", "inferenceConfig": {"maxTokens": 99}}
    events = client.converse_stream(**request, messages=user([{"text": prompt}]))["stream"]
    return "".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event)


def with_openai(url, prompt):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        return client.chat.completions.create(model="gpt-4o", messages=user(prompt)).choices[0].message.content


def with_openai_responses(url, prompt):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        return client.responses.create(model="gpt-4o", input=user(prompt)).output_text


def with_genai(url, prompt):
    from google import genai

    with genai.Client(api_key=KEY, http_options={"base_url": url}) as client:
        return client.models.generate_content(model="gemini-2.5-flash", contents=prompt).text


def with_genai_async(url, prompt):
    """This sends through aiohttp, where that is installed."""
    from google import genai

    async def ask():
        async with genai.Client(api_key=KEY, http_options={"base_url": url}).aio as client:
            return (await client.models.generate_content(model="gemini-2.5-flash", contents=prompt)).text

    return asyncio.run(ask())


def with_litellm(model, base, url, prompt, is_async=False):
    import litellm

    litellm.suppress_debug_info = True
    request = {"model": model, "api_base": url + base, "api_key": KEY, "messages": user(prompt)}
    reply = asyncio.run(litellm.acompletion(**request)) if is_async else litellm.completion(**request)
    return reply.choices[0].message.content


def with_llama_index(url, prompt):
    from llama_index.llms.openai import OpenAI

    return OpenAI(model="gpt-4o", api_base=f"{url}/v1", api_key=KEY).complete(prompt).text


def with_ollama(url, prompt):
    import ollama

    return ollama.Client(host=url).chat(model="qwen3", messages=user(prompt)).message.content


def with_requests(url, prompt):
    import requests

    response = requests.post(f"{url}/v1/chat/completions", json={"model": "gpt-4o", "messages": user(prompt)})
    return response.json()["choices"][0]["message"]["content"]


def with_aiohttp(url, prompt):
    import aiohttp

    async def ask():
        body = {"model": "gpt-4o", "messages": user(prompt)}
        async with aiohttp.ClientSession(trust_env=True) as session:
            response = await session.post(f"{url}/v1/chat/completions", json=body)
            return (await response.json())["choices"][0]["message"]["content"]

    return asyncio.run(ask())


WAYS_TO_ASK = {
    "anthropic": [with_anthropic, with_anthropic_streaming],
    "openai": [with_openai, with_openai_responses],
    "google-genai": [with_genai, with_genai_async],
    "litellm": [
        functools.partial(with_litellm, "anthropic/claude-haiku-4-5", ""),
        functools.partial(with_litellm, "openai/gpt-4o", "/v1"),
        functools.partial(with_litellm, "gemini/gemini-2.5-flash", "/v1beta"),
        functools.partial(with_litellm, "azure/gpt-4o", ""),
        functools.partial(with_litellm, "openrouter/openai/gpt-4o", "/api/v1"),
        functools.partial(with_litellm, "openrouter/openai/gpt-4o", "/api/v1", is_async=True),
    ],
    "boto3": [with_boto3],
    "anthropic-bedrock": [with_anthropic_on_bedrock],
    "llama-index": [with_llama_index],
    "ollama": [with_ollama],
    "requests": [with_requests],
    "aiohttp": [with_aiohttp],
}

if __name__ == "__main__":
    package, *urls = sys.argv[1:]
    calls = [(ask, url) for ask in WAYS_TO_ASK[package] for url in urls]
    for number, (ask, url) in enumerate(calls):
        try:
            print(ask(url, f"Question {number}."), flush=True)
        except Exception as error:
            print(repr(error), file=sys.stderr)
            print("refused", flush=True)
