"""What a link may show in a message or a ledger, and when two links are the same."""

import re
from urllib.parse import unquote

_FORMER_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".asf", ".flv", ".3gp", ".ogv", ".mxf", ".vob", ".y4m"),
)
VIDEO_SUFFIXES = (
    *_FORMER_SUFFIXES,
    *(".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".m1v", ".m2v", ".ivf", ".obu"),
    *(".dav", ".ifv", ".dv", ".dif", ".m2t", ".mod", ".tod", ".vro", ".wtv"),
    *(".3g2", ".f4v", ".qt", ".divx", ".ogm", ".rm", ".rmvb", ".nut"),
)
HIDDEN = "***"
# Any parameter can carry a token, so a value is shown only if both its name and its form say that it names a video.
_PUBLIC_PARAMETER = re.compile(
    rf"(v|id|video|list|index|page|dl)=\d{{1,7}}|(file|video)=[\w%+./ -]+({'|'.join(map(re.escape, VIDEO_SUFFIXES))})",
    re.IGNORECASE,
)
_PUBLIC_ON_YOUTUBE = re.compile(r"(v|list|index|search_query)=.*|t=[\dhms]{1,9}")
_YOUTUBE_HOST = re.compile(r"([\w-]+\.)?(youtube|youtube-nocookie|youtubekids)\.com|(www\.)?youtu\.be")
# Published signing schemes: the parameters that mark one, and all those that it adds to a link.
_SIGNING_SCHEMES = [
    ({"x-amz-signature"}, r"x-amz-.*"),
    ({"x-goog-signature"}, r"x-goog-.*"),
    ({"x-oss-signature"}, r"x-oss-(signature.*|credential|date|expires|security-token|additional-headers)"),
    ({"awsaccesskeyid", "signature"}, r"awsaccesskeyid|signature|expires|x-amz-security-token"),
    ({"googleaccessid", "signature"}, r"googleaccessid|signature|expires"),
    ({"ossaccesskeyid", "signature"}, r"ossaccesskeyid|signature|expires|security-token"),
    ({"key-pair-id", "signature"}, r"key-pair-id|signature|expires|policy"),  # CloudFront
    ({"keyname", "signature", "expires"}, r"keyname|signature|expires|urlprefix"),  # Google Cloud CDN
    ({"sv", "sig"}, r"sig|s[eiprstv]|spr|sip|srt|sdd|sk(oid|tid|[estv])"),  # Azure SAS
    ({"hdnts"}, r"hdnts"),  # Akamai
]
# What gaitlu 0.1.0 took for a signature. Its ledgers and opt-outs know links by what was left.
_FORMER_CLOUD_SIGNATURE = re.compile(r"x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid", re.IGNORECASE)
_FORMER_SIGNATURE = re.compile(
    r"(access_?|auth_?)?token|signature|expires?|policy|key-pair-id|api_?key|auth|hmac|sig|s[eprtv]|spr|sk[a-z]+"
    f"|{_FORMER_CLOUD_SIGNATURE.pattern}",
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
    def is_youtube(self) -> bool:
        return _YOUTUBE_HOST.fullmatch(self.host) is not None

    @property
    def names_a_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)

    @property
    def name(self) -> str:
        """The link without its user, its fragment, or any query value that might be a credential."""
        shown = [
            f"{key}={value if self._is_public(key, value) else HIDDEN}" if value.strip("=") else HIDDEN
            for key, _, value in self._parameters
        ]
        name = self._joined(re.sub(r";[^/=]*=[^/]*", f";{HIDDEN}", self.path), shown)  # `;jsessionid=...`
        return re.sub(r"://[^/:]*:[^/]*@", f"://{HIDDEN}@", name)  # a link within the link

    @property
    def identity(self) -> str:
        """The same for two signings of one link. It may still hold a token, so only its hash is kept."""
        keys = {key.lower() for key, _, _ in self._parameters}
        signatures = [added for marks, added in _SIGNING_SCHEMES if marks <= keys]
        return self._without(re.compile("|".join(signatures), re.IGNORECASE) if signatures else None)

    @property
    def former_identity(self) -> str:
        """As gaitlu 0.1.0 had it, which guessed at signatures and so took some different videos for one."""
        is_cloud = any(_FORMER_CLOUD_SIGNATURE.fullmatch(key) for key, _, _ in self._parameters)
        return self._without(_FORMER_SIGNATURE if is_cloud or self.path.lower().endswith(_FORMER_SUFFIXES) else None)

    @property
    def secrets(self) -> set[str]:
        """Everything that `name` leaves out, as typed and as decoded."""
        values = [value or key for key, _, value in self._parameters if not self._is_public(key, value)]
        found = {
            self.user,
            self.user.partition(":")[2],
            self.fragment,
            *values,
            *re.findall(r";([^/]*=[^/]*)", self.path),
        }
        return (found | set(map(unquote, found))) - {""}

    def _is_public(self, key: str, value: str) -> bool:
        return (_PUBLIC_ON_YOUTUBE if self.is_youtube else _PUBLIC_PARAMETER).fullmatch(f"{key}={value}") is not None

    def _without(self, signature: re.Pattern[str] | None) -> str:
        lasting = [
            f"{key}={unquote(value)}"
            for key, _, value in self._parameters
            if not (signature and signature.fullmatch(key))
        ]
        if not self.is_web:
            return self._joined(self.path, lasting)
        is_route = self.fragment.startswith(("/", "!"))  # how single-page sites name a video
        return self._joined(unquote(self.path), sorted(lasting)) + (f"#{self.fragment}" if is_route else "")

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
