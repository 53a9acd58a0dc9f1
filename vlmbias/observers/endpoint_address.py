"""Where an endpoint is, and the credentials that must not be written anywhere."""

import base64
import ipaddress
import json
import os
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from vlmbias.errors import InputError

_OPENAI = "https://api.openai.com/v1"
# Local servers are given stand-ins such as "x" or "ollama". Hiding those would garble ordinary words.
_SHORTEST_SECRET = 8


class Address:
    """A base URL taken apart. `url` is safe to show, and `redact` makes any other text so."""

    def __init__(self, base_url: str | None) -> None:
        given = base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI
        try:
            parts = urlsplit(given.strip())
            # An "@" after the host means that a password held "/", "?" or "#", and is now taken for the host.
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            is_valid = is_valid and given.count("@") == parts.netloc.count("@") + parts.path.count("/@")
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError("The endpoint's address must be a URL such as http://localhost:8000/v1.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self.is_loopback = _is_loopback(parts.hostname or "")
        self.query = dict(parse_qsl(parts.query))
        self.key = os.environ.get("OPENAI_API_KEY", "").strip()
        self.headers = {}
        secrets = [self.key, *self.query.values()]
        if parts.username is not None:
            user, password = unquote(parts.username), unquote(parts.password or "")
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers["Authorization"] = f"Basic {login}"
            secrets += [login, f"{user}:{password}", password or user]
        spellings = {form for s in secrets for form in (s, quote(s, safe=""), quote_plus(s), json.dumps(s)[1:-1])}
        self._secrets = sorted((s for s in spellings if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)

    def check_key(self) -> None:
        if not self.key and self.url == _OPENAI:
            raise InputError("Set OPENAI_API_KEY, or give the address of another endpoint with --base-url.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError("OPENAI_API_KEY holds a line break or another character that no key has.")

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
