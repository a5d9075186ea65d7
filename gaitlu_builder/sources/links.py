"""What a link may show in a message or a ledger, and when two links are the same."""

import re
from urllib.parse import unquote

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".asf", ".flv", ".3gp", ".ogv", ".mxf", ".vob", ".y4m"),
)
HIDDEN = "***"
# Any parameter can carry a token, so values are hidden unless the parameter is known to name a video.
_PUBLIC_PARAMETERS = {"v", "id", "list", "index", "page", "p", "t", "q", "search_query", "file", "video", "dl"}
_CLOUD_SIGNATURE = re.compile(r"x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid", re.IGNORECASE)
_SIGNATURE = re.compile(
    r"(access_?|auth_?)?token|signature|expires?|policy|key-pair-id|api_?key|auth|hmac|sig|s[eprtv]|spr|sk[a-z]+",
    re.IGNORECASE,
)
# A password typed without escapes may hold `@`, `/`, `?` or `#`. `host:8080/@channel` is a port, not a password.
_LINK = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://"
    r"(?:(?P<user>[^/?#]*|[^/?#:\[]*:(?!\d+[/?#])[^@]*)@)?"
    r"(?P<host>[^/?#]*)(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_LINK_IN_TEXT = re.compile(r"[a-z][a-z0-9+.-]{1,15}://[^\s'\"<>]+", re.IGNORECASE)


class Link:
    """The parts of `scheme://user@host/path?query#fragment`. Unlike urlsplit, it takes any text after the scheme."""

    def __init__(self, text: str) -> None:
        parts = _LINK.fullmatch(text)
        if parts is None:
            raise ValueError("not a link")
        self.scheme = parts["scheme"].lower()
        self.user = parts["user"] or ""
        self.host = parts["host"].lower() if self.is_web else parts["host"]
        self.path = parts["path"]
        self.fragment = parts["fragment"] or ""
        query = parts["query"] or ""
        if not self.is_web and "=" not in query:  # an object's name may hold `?` and `#`
            self.path, query, self.fragment = text[parts.start("path") :], "", ""
        self._parameters = [pair.partition("=") for pair in query.split("&") if pair]

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def names_a_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)

    @property
    def name(self) -> str:
        """The link without its user, its fragment, or any query value that might be a credential."""
        shown = [
            f"{key}={value if key.lower() in _PUBLIC_PARAMETERS else HIDDEN}" if value.strip("=") else HIDDEN
            for key, _, value in self._parameters
        ]
        name = self._joined(re.sub(r";[^/=]*=[^/]*", f";{HIDDEN}", self.path), shown)  # `;jsessionid=...`
        return re.sub(r"://[^/:]*:[^/]*@", f"://{HIDDEN}@", name)  # a link within the link

    @property
    def identity(self) -> str:
        """The same for two signings of one link. It may still hold a token, so only its hash is kept."""
        # In `download?token=...` the token may be all that tells two videos apart.
        signed = self.names_a_video or any(_CLOUD_SIGNATURE.fullmatch(key) for key, _, _ in self._parameters)
        lasting = [
            f"{key}={unquote(value)}"
            for key, _, value in self._parameters
            if not (signed and (_SIGNATURE.fullmatch(key) or _CLOUD_SIGNATURE.fullmatch(key)))
        ]
        if not self.is_web:
            return self._joined(self.path, lasting)
        route = (
            f"#{self.fragment}" if self.fragment.startswith(("/", "!")) else ""
        )  # how single-page sites name a video
        return self._joined(unquote(self.path), sorted(lasting)) + route

    @property
    def secrets(self) -> set[str]:
        """Everything that `name` leaves out, as typed and as decoded."""
        values = [value or key for key, _, value in self._parameters if key.lower() not in _PUBLIC_PARAMETERS]
        found = {
            self.user,
            self.user.partition(":")[2],
            self.fragment,
            *values,
            *re.findall(r";([^/]*=[^/]*)", self.path),
        }
        return (found | set(map(unquote, found))) - {""}

    def _joined(self, path: str, parameters: list[str]) -> str:
        return f"{self.scheme}://{self.host}{path}{'?' * bool(parameters)}{'&'.join(parameters)}"


def is_link(text: str) -> bool:
    return _LINK.fullmatch(text) is not None


def redact(text: str, location: str = "") -> str:
    """Another library's message, without the credentials of the links in it, or those of `location` anywhere."""
    for secret in sorted(Link(location).secrets if is_link(location) else (), key=len, reverse=True):
        if len(secret) > 3:  # `n=1` must not blank every 1 in the message
            text = text.replace(secret, HIDDEN)
    return _LINK_IN_TEXT.sub(lambda found: Link(found[0]).name, text)


def redact_mistyped(text: str) -> str:
    """Text that is neither a link nor a file, without whatever would be a credential if a link was meant."""
    return re.sub(r"\?.*=.*", f"?{HIDDEN}", re.sub(r"[^/\s]*:[^/\s]*@", f"{HIDDEN}@", redact(text)))
