"""Our own file: append-only JSON Lines. docs/cassette.md describes the format."""

FORMAT = 3
MAX_LINE_BYTES = 128 * 2**20
# In base64, a file still fits on a line, and a workspace in a cassette that is read from gzip.
MAX_WORKSPACE_FILE_BYTES = 64 * 2**20
MAX_WORKSPACE_BYTES = 256 * 2**20
KEPT_HEADERS = (
    *("content-type", "request-id", "x-request-id", "retry-after", "retry-after-ms", "x-should-retry"),
    *("x-goog-upload-url", "x-goog-upload-status"),
)
