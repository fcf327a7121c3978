"""The options of `type: api`: an HTTP API."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from lakehouse.config.days import DAY_PLACEHOLDERS, PLACEHOLDER, check_placeholders, names_a_day
from lakehouse.config.masks import MaskScope
from lakehouse.config.model import Deferred, Duration, FunctionName, Model, Secret
from lakehouse.config.sources.base import SourceConfig, TableOptions
from lakehouse.config.table import Capture, TableConfig
from lakehouse.core.suggestions import did_you_mean

PARENT_FIELD = re.compile(r"\{parent\.([^{}]+)\}")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def _check_jmespath(expression: str) -> str:
    import jmespath

    try:
        jmespath.compile(expression)
    except jmespath.exceptions.JMESPathError:
        raise ValueError(
            "not valid JMESPath. Put unusual names in double quotes: '\"@odata.next\"'"
        ) from None
    return expression


def _parse_rate(value: Any) -> float:
    match = re.fullmatch(r"([1-9]\d*) ?/ ?(s|sec|second|m|min|minute|h|hour)", str(value))
    if not match:
        raise ValueError("write a rate such as 10/s, 100/m or 5000/h")
    return int(match[1]) / _SECONDS[match[2][0]]


JMESPath = Annotated[str, AfterValidator(_check_jmespath), Field(title="JMESPath")]
PerSecond = Annotated[float, BeforeValidator(_parse_rate, json_schema_input_type=str)]
Values = Annotated[dict[str, Any], Field(default_factory=dict)]
"""Any YAML values. Their strings are `Deferred`."""
Headers = Annotated[dict[str, Deferred], Field(default_factory=dict)]


class NoAuth(Model):
    type: Literal["none"]
    """No credentials."""


class BearerAuth(Model):
    type: Literal["bearer"]
    """A fixed token."""
    token: Secret
    """Sent as `Authorization: Bearer TOKEN`."""


class ApiKeyAuth(Model):
    type: Literal["api_key"]
    """A key in a header or a parameter."""
    key: Secret
    """The key itself."""
    name: str = "X-API-Key"
    """The name of its header or parameter."""
    place: Literal["header", "query"] = Field("header", alias="in")
    """Where it goes."""


class BasicAuth(Model):
    type: Literal["basic"]
    """HTTP basic authentication."""
    username: Deferred
    """The login."""
    password: Secret = Secret("")
    """Its password."""


class OAuth2Auth(Model):
    type: Literal["oauth2"]
    """OAuth 2 client credentials."""
    token_url: Deferred
    """Where tokens are asked for."""
    client_id: Deferred
    """The client's name."""
    client_secret: Secret
    """The client's secret."""
    scope: str | None = None
    """The scopes to ask for, separated by spaces."""
    params: Values
    """Further fields of the request for a token."""
    credentials_in: Literal["header", "body"] = "header"
    """Where that request carries the client's name and secret."""


class LoginAuth(Model):
    type: Literal["login"]
    """A POST that returns a token."""
    path: Deferred
    """Where to post, relative to `url`."""
    body: Values
    """The credentials, as a JSON body."""
    form: Values
    """The credentials, as a form."""
    token: JMESPath
    """Where the reply has the token."""
    expires_in: JMESPath | None = None
    """Where the reply has the token's lifetime in seconds."""
    header: str = "Authorization"
    """The header that carries the token."""
    prefix: str | None = None
    """Goes before the token. By default `Bearer ` in `Authorization`, and nothing in another header."""


Auth = Annotated[
    NoAuth | BearerAuth | ApiKeyAuth | BasicAuth | OAuth2Auth | LoginAuth, Field(discriminator="type")
]


class Paging(Model):
    total: JMESPath | Literal[False] | None = None
    """Where a reply has the number of records. A day with another count fails. `false` ignores totals."""
    total_header: str | None = None
    """The header that has that number."""
    has_more: JMESPath | None = None
    """Where a reply says whether more pages follow."""
    max_pages: int = Field(default=100_000, gt=0)
    """A request with more pages than this fails the day."""


class ParameterPaging(Paging):
    place: Literal["query", "body"] = Field("query", alias="in")
    """Where `param` goes. In a body it may be a path, such as `variables.after`."""


class NoPaging(Paging):
    type: Literal["none"]
    """Only the first page, whatever it says."""


class PagePaging(ParameterPaging):
    type: Literal["page"]
    """Numbered pages."""
    param: str = "page"
    """The parameter for the page's number."""
    first: int = 1
    """The first page's number."""


class OffsetPaging(ParameterPaging):
    type: Literal["offset"]
    """An offset that advances by the records received."""
    param: str = "offset"
    """The parameter for the offset."""
    first: int = 0
    """The first record's offset."""


class CursorPaging(ParameterPaging):
    type: Literal["cursor"]
    """Each reply has a token for the next page."""
    next: JMESPath
    """Where a reply has the token."""
    param: str = "cursor"
    """The parameter for the token."""


class NextUrlPaging(Paging):
    type: Literal["next_url"]
    """Each reply has the next page's URL."""
    next: JMESPath = "next"
    """Where a reply has the URL."""


class LinkPaging(Paging):
    type: Literal["link"]
    """A `Link` header has the next page's URL."""


AnyPaging = NoPaging | PagePaging | OffsetPaging | CursorPaging | NextUrlPaging | LinkPaging


class ApiTable(TableConfig):
    path: Deferred | None = None
    """Added to the source's `url`. By default, the table's name."""
    method: Literal["GET", "POST"] | None = None
    """By default `POST` where there is a `body` or a `form`, else `GET`."""
    params: Values
    """Query parameters, added to the source's. A list repeats its parameter."""
    headers: Headers
    """Added to the source's."""
    body: Values
    """A JSON body."""
    form: Values
    """A form-encoded body, in place of `body`."""
    records: JMESPath | None = None
    """Where a reply has its list of records. By default, the whole reply."""
    keys_as: str | Literal[False] | None = None
    """Where the records are an object's values: the field for each one's name. `false` for one record."""
    error_if: JMESPath | Literal[False] | None = None
    """True of a reply that failed, in place of the usual signs. `false` takes every reply for data."""
    paginate: Annotated[AnyPaging, Field(discriminator="type")] | None = None
    """How to ask for further pages."""
    parent: str | None = None
    """Makes one request for each record of that table, whose fields are `{parent.FIELD}`."""
    empty_on: tuple[int, ...] = ()
    """HTTP statuses that mean no records, such as `[404]`."""

    _inherits_a_day: bool = PrivateAttr(False)

    @property
    def template(self) -> str:
        """All the text in which placeholders are filled."""
        deferred = [each.written for each in (self.path, *self.headers.values()) if each]
        return repr([deferred, self.params, self.body, self.form])

    @property
    def parent_table(self) -> str | None:
        return self.parent

    @property
    def asks_for_a_day(self) -> bool:
        return self._inherits_a_day or names_a_day(self.template)

    @field_validator("path", "params")
    @classmethod
    def _check_placeholders(cls, value: Any) -> Any:
        check_placeholders(value.written if isinstance(value, Deferred) else repr(value))
        return value

    @model_validator(mode="after")
    def _check_request(self) -> Self:
        if self.body and self.form:
            raise ValueError("give `body` or `form`, not both")
        if bool(self.parent) != bool(PARENT_FIELD.search(self.template)):
            raise ValueError("`parent` and a placeholder such as {parent.id} go together")
        bounds = {match[1] for match in PLACEHOLDER.finditer(self.template)} & set(DAY_PLACEHOLDERS)
        if bounds == {"start"} and not (self.key or self.holds_everything):
            raise ValueError(
                "the request has {start} but no {end}, so each day would repeat the later days' records. "
                "Add {end} or a `key`; for one day by itself, write {ds}"
            )
        return self


def check_privacy(name: str, template: str, child: TableConfig, parent: TableConfig) -> None:
    """A child's rows repeat values of its parent, which must be as private there."""

    def is_sensitive(table: TableConfig, field: str) -> bool:
        return bool(MaskScope.covering(table.sensitive, table.rename).kind_at(field.split(".")))

    for field in PARENT_FIELD.findall(template):
        own = f"_parent.{field}"
        if child.mask_on(own):
            continue
        if kind := parent.mask_on(field):
            raise ValueError(
                f"'{name}' repeats its parent's masked '{field}'. Give it `mask: {{{own}: {kind}}}`"
            )
        if is_sensitive(parent, field) and not is_sensitive(child, own):
            raise ValueError(
                f"'{name}' repeats its parent's sensitive '{field}'. Give it `sensitive: [{own}]`"
            )


class HttpSource(SourceConfig[TableOptions]):
    runs_user_code = False

    auth: Auth = Field(default_factory=lambda: NoAuth(type="none"))
    """The credentials."""
    params: Values
    """Query parameters of every request."""
    headers: Headers
    """Headers of every request."""
    timeout: Duration = Field(timedelta(seconds=60), gt=timedelta())
    """For connecting, and for any silence in a reply."""
    retries: int = Field(5, ge=0)
    """How often a request is tried again after a transient error."""
    max_wait: Duration = timedelta(minutes=15)
    """A longer `Retry-After` fails the day."""
    rate_limit: PerSecond | None = None
    """The most requests that a run makes, such as `10/s`, `100/m` or `5000/h`."""
    max_response_mb: int = Field(128, gt=0)
    """The most megabytes in one reply, unpacked."""
    ca_bundle: str | None = None
    """A file of certificates, for a private authority."""

    def _ancestors(self, name: str) -> list[TableOptions]:
        line = [name]
        while parent := self.tables[line[-1]].parent_table:
            if parent not in self.tables:
                raise ValueError(f"the parent '{parent}' is not a table. {did_you_mean(parent, self.tables)}")
            if parent in line:
                raise ValueError(f"'{parent}' is its own parent")
            line.append(parent)
        return [self.tables[each] for each in line[1:]]


class ApiSource(HttpSource[ApiTable]):
    icon = "json"

    type: Literal["api"]
    """An HTTP API that replies in JSON."""
    url: Deferred | None = None
    """The base URL. Required without `url_from`."""
    url_from: FunctionName | None = None
    """A context manager that yields the base URL, for an API behind a tunnel."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.url is None) == (self.url_from is None):
            raise ValueError("give `url` or `url_from`, and only one")
        deferred = [each.written for each in (self.url, *self.headers.values()) if each]
        if names_a_day(repr([deferred, self.params])):
            raise ValueError("a day's placeholders belong in a table's `path`, `params`, `headers` or `body`")
        for name, table in self.tables.items():
            table._inherits_a_day = any(each.capture is Capture.WINDOW for each in self._ancestors(name))
            if table.holds_everything and not all(
                each.holds_everything or each.capture is Capture.FULL_TABLE for each in self._ancestors(name)
            ):
                raise ValueError(f"'{name}' cannot be full, since its parent gives only a day's records")
            if table.parent:
                check_privacy(name, table.template, table, self.tables[table.parent])
        return self

    @property
    def is_website(self) -> bool:
        return str(self.url).startswith("http")
