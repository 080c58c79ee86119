"""LangChain's messages, in each of the ways that it writes them down."""

from replay.model.usage import Usage, reported
from replay.values import Json, Object, as_count, as_text

# By `type`, and by the name of the class without "Message" or "MessageChunk". A chat message names its own role.
ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool", "function": "tool", "chat": "user"}
INPUT_DETAILS = ("input_token_details", "prompt_token_details", "input_tokens_details", "prompt_tokens_details")


def is_langchain_message(value: Json) -> bool:
    return isinstance(value, dict) and _kind(value) in ROLES and "content" in fields_of(value)


def plain_message(message: Object) -> Object:
    """The message's fields, with a role. Its own id is left out, as that is not the id of a call."""
    fields = {name: value for name, value in fields_of(message).items() if name not in ("id", "type")}
    return {"role": ROLES[_kind(message)], **fields}


def fields_of(message: Object) -> Object:
    """`dumpd` keeps them under `kwargs`, `messages_to_dict` under `data`, and `model_dump` at the top."""
    inner = message.get("kwargs") if "lc" in message else message.get("data")
    return inner if isinstance(inner, dict) else message


def model_of(reply: Object) -> str:
    """The model that wrote a message, or a provider's response."""
    about = reply.get("response_metadata") or reply
    return as_text(about.get("model_name") or about.get("model"))


def usage_of(counts: Object) -> Usage | None:
    """LangChain's `usage_metadata`, a LangSmith run's counts, or a provider's own that were passed on."""

    def first(holder: Object, *names: str) -> int:
        return as_count(next((holder[name] for name in names if holder.get(name)), None))

    details: Object = next((counts[name] for name in INPUT_DETAILS if counts.get(name)), {})
    # Anthropic alone counts cached tokens apart from the input.
    read, written = first(counts, "cache_read_input_tokens"), first(counts, "cache_creation_input_tokens")
    hour = first(details, "ephemeral_1h_input_tokens")
    usage = Usage(
        first(counts, "prompt_tokens", "promptTokens") or first(counts, "input_tokens") + read + written,
        first(counts, "output_tokens", "completion_tokens", "completionTokens"),
        read or first(details, "cache_read", "cached_tokens"),
        written or max(first(details, "cache_creation"), first(details, "ephemeral_5m_input_tokens") + hour),
        hour,
    )
    return reported(usage)


def _kind(message: Object) -> str:
    path = message.get("id")
    name = path[-1] if "lc" in message and isinstance(path, list) and path else message.get("type")
    return as_text(name).lower().removesuffix("chunk").removesuffix("message")
