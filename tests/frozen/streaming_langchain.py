"""Streams two replies with LangChain, which asks for their usage only if no base URL is set.

Usage: streaming_langchain.py [URL]. The URL is given behind LangChain's back, so that it still asks.
"""

import sys

from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="gpt-5-mini")
if sys.argv[1:]:
    model.root_client.base_url = sys.argv[1]
history = []
for prompt in ("Go.", "Go on."):
    history.append(("user", prompt))
    history.append(("assistant", "".join(chunk.text for chunk in model.stream(history))))
    print(history[-1][1])
