"""Which names are those of secrets: of a setting, a flag, a header or an environment variable."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal

# What a name alone says. A "token" or a "key" may be a count, a word of a vocabulary or a column, so its value decides.
Secrecy = Literal["secret", "token", "key"]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Matched at the end of a word, for names that are written as one, such as PGPASSWORD.
_SECRET_WORDS = (
    *("password", "passwords", "passwd", "passphrase", "secret", "secrets", "credential", "credentials", "creds"),
    *("apikey", "accesskey", "secretkey", "privatekey", "authorization", "bearer", "cookie", "webhook"),
)
_SECRET_ENDINGS = {"auth", "dsn"}
_EXCEPTION_ENDINGS = {"error", "exception", "warning"}  # NoCredentialsError
_KEY_OWNERS = {
    *("api", "access", "account", "private", "auth", "ssh", "license", "signing", "encryption", "app", "master"),
    *("subscription", "service", "client", "wandb", "hf", "hub", "comet", "neptune", "kaggle", "aws", "azure"),
    *("openai", "anthropic", "gemini", "google", "mistral", "cohere", "groq", "together", "openrouter", "deepseek"),
}
_PASSWORD_OWNERS = {  # db_pass, not forward_pass
    *("db", "database", "user", "admin", "smtp", "mail", "email", "redis", "proxy", "mysql", "pg", "postgres"),
    *("mongo", "ftp", "ssh", "docker", "registry", "git", "github", "gh", "gitlab"),
}
_VOCABULARY_WORDS = {
    *("pad", "padding", "eos", "bos", "unk", "sep", "cls", "mask", "eot", "eod", "eom", "sos", "blank", "start"),
    *("end", "stop", "special", "image", "video", "audio", "placeholder", "initializer", "per", "next", "first"),
    *("last", "class", "instance", "prefix", "suffix", "think", "delimiter"),
}
_DATA_WORDS = {
    *("text", "label", "input", "output", "target", "image", "prompt", "response", "answer", "column", "field"),
    *("metric", "monitor", "loss", "step", "reward", "sort", "group", "split", "data", "dataset", "cache", "object"),
    *("model", "primary", "partition", "rng", "prng", "random", "missing", "unexpected"),
}


@lru_cache(maxsize=8192)
def secrecy_of(name: str) -> Secrecy | None:
    """None for max_tokens, pad_token and text_key."""
    words = ["", *(word.lower() for word in _WORD.findall(name))]
    if len(words) == 1 or words[-1] in _EXCEPTION_ENDINGS:
        return None
    before, last = words[-2:]
    if last in _SECRET_ENDINGS or any(word.endswith(_SECRET_WORDS) for word in words):
        return "secret"
    if last in ("pass", "pwd", "pw", "pat") and before in _PASSWORD_OWNERS:
        return "secret"
    owned = {word for owner, word in pairwise(words) if owner in _KEY_OWNERS}
    if owned & {"key", "keys"}:
        return "secret"
    if owned & {"token", "tokens"} or (last.endswith("token") and before not in _VOCABULARY_WORDS):
        return "token"
    return "key" if last == "key" and before not in _DATA_WORDS else None
