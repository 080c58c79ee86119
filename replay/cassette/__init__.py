"""Our own file: append-only JSON Lines. docs/cassette.md describes the format."""

FORMAT = 3
MAX_LINE_BYTES = 128 * 2**20
KEPT_HEADERS = (
    *("content-type", "request-id", "x-request-id", "retry-after", "retry-after-ms", "x-should-retry"),
    *("x-goog-upload-url", "x-goog-upload-status"),
    *("x-amzn-errortype", "x-amzn-requestid", "x-amzn-bedrock-input-token-count", "x-amzn-bedrock-output-token-count"),
)
