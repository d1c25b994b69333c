"""Failures that waiting cannot mend."""

import re

from habitus.client.failures.bodies import read_body
from habitus.client.failures.codes import aws_code, grpc_status, service_code
from habitus.client.failures.shapes import at, frames, header, kinds, text

_MALFORMED = {
    "aiohttp.InvalidURL",
    "aiohttp.NonHttpUrlClientError",
    "botocore.ParamValidationError",
    "http.InvalidURL",
    "httpcore.UnsupportedProtocol",
    "httpx.InvalidURL",
    "httpx.UnsupportedProtocol",
    "requests.InvalidSchema",
    "requests.InvalidURL",
    "requests.MissingSchema",
    "requests.URLRequired",
    "urllib3.LocationValueError",
}
_UNTRUSTED = {
    "aiohttp.ServerFingerprintMismatch",
    "ssl.SSLCertVerificationError",
    "urllib3.CertificateError",
}
_BILLING_CODES = {
    # OpenAI's
    "api_key_spend_limit_exceeded",
    "billing_hard_limit_reached",
    "billing_not_active",
    "credit_balance_exhausted",
    "insufficient_quota",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    # Anthropic's
    "billing_error",
    "contract_spend_limit_reached",
    "enforced_spend_limit_reached",
    "linked_organization_billing_unavailable",
    "linked_organization_spend_limit_reached",
    "organization_on_hold",
}
# These come with the code of any bad request, or of any rate limit.
_HOPELESS_MESSAGE = re.compile(
    r"credit balance is too low|reached your [a-z ]{0,30}API usage limits|^Request too large for"
)
_LIMIT_AND_REQUEST = re.compile(r"Limit (\d{1,18}), (?:Used \d+, )?Requested (\d{1,18})")
_GRPC_DETAILS = re.compile(
    "message larger than max|metadata size exceeds hard limit|CERTIFICATE_VERIFY_FAILED"
)
_AWS_QUOTA = re.compile(r"quota|maximum|cannot (exceed|have more)|limit of", re.I)
_AWS_PASSING = re.compile(
    r"\brate\b|throttl|throughput|per (second|minute)|concurren|simultaneous|in progress"
    r"|too many (requests|calls|tokens)|\bwait|\blater\b|some time",
    re.I,
)


def is_permanent(error: BaseException) -> bool:
    if is_malformed(error) or kinds(error) & _UNTRUSTED:
        return True
    if grpc_status(error):
        return bool(_GRPC_DETAILS.search(text(error) or ""))
    if aws := aws_code(error):
        return _is_aws_quota(aws, str(at(error, "response.Error.Message")))
    if service_code(error) and str(header(error, "x-should-retry")).lower() == "false":
        return True
    codes, message = read_body(error)
    if codes & _BILLING_CODES or _HOPELESS_MESSAGE.search(message):
        return True
    sizes = _LIMIT_AND_REQUEST.search(message)
    return sizes is not None and int(sizes[2]) > int(sizes[1])


def is_malformed(error: BaseException) -> bool:
    """The library would not send such a request."""
    if kinds(error) & _MALFORMED:
        return True
    return any(name.startswith("urllib.") for name, _ in frames(error)) and bool(
        re.search("unknown url type|no host given", text(error) or "")
    )


def _is_aws_quota(code: str, message: str) -> bool:
    """Some services give these codes for a rate, others for a quota. Only the message tells."""
    if _AWS_PASSING.search(message):
        return False
    if code == "LimitExceededException":
        return bool(_AWS_QUOTA.search(message))
    return code == "ServiceQuotaExceededException" or "Daily message quota" in message
