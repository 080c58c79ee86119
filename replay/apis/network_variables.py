"""The environment variables that bring an agent's clients to the proxy, and have them trust it."""

PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
EXCEPTIONS = ("NO_PROXY", "no_proxy")

CA_VARIABLE = "REPLAY_CA"  # names a file with only our certificate
PATHS_VARIABLE = "REPLAY_MODEL_PATHS"

# Each of these names a file with all the authorities that some clients trust.
CLIENT_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
TOOL_BUNDLES = (
    *("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS"),
    *("CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "CODEX_CA_CERTIFICATE", "DENO_CERT"),
)
NODE_EXTRAS = "NODE_EXTRA_CA_CERTS"  # adds to Node's own
NODE_OPTIONS = "NODE_OPTIONS"

ALL = (*PROXIES, *EXCEPTIONS, *CLIENT_BUNDLES, *TOOL_BUNDLES, NODE_EXTRAS, NODE_OPTIONS)
