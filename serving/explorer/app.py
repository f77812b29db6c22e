"""The explorer's routes, for browsers on this machine only."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import jinja2
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException

from recsys.errors import InputError
from recsys.serving.engine.rules import Rules
from recsys.serving.explorer import wording
from recsys.serving.explorer.audiences import Audiences
from recsys.serving.explorer.pages import NotFound, Page, Pages
from recsys.serving.explorer.placements import Lists
from recsys.serving.explorer.search import ProductSearch
from recsys.serving.explorer.view import MOMENT, MOST_PLACES, RULES, View
from recsys.serving.http.access import Access
from recsys.serving.http.reloader import Reloader
from recsys.serving.http.responder import Responder
from recsys.serving.http.startup import Sources

ROUTES = {
    "/": Pages.home,
    "/search": Pages.search,
    "/customer": Pages.customer,
    "/visitor": Pages.customer,
    "/product": Pages.product,
    "/audience": Pages.audience,
    "/why": Pages.why,
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
"""No script runs and nothing else loads. No history stays in a cache or leaves in a referrer."""


class Explorer:
    """Renders pages from whatever the reloader holds at that moment."""

    def __init__(self, reloader: Reloader, sources: Sources) -> None:
        self._reloader, self._sources = reloader, sources
        self._search, self._audiences = _search_of(reloader.responder), Audiences()
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= {
            "words": wording,
            "RULES": RULES,
            "MOMENT": MOMENT,
            "MOST_PLACES": MOST_PLACES,
        }

    def show(self, make: Callable[[Pages], Page], view: View) -> Response:
        responder, search = self._reloader.responder, self._search
        if search.catalogue is not responder.catalogue:
            self._search = search = _search_of(responder)
        try:
            page = responder.services.get(Rules()).without_erased(
                lambda: make(Pages(Lists(responder, view, self._audiences), search, self._sources))
            )
        except InputError as error:
            return self.error(404 if isinstance(error, NotFound) else 422, str(error))
        return RedirectResponse(page.redirect, 303) if page.redirect else self._render(page, view)

    def error(self, status: int, message: str) -> Response:
        return self._render(Page("error", {"message": message, "status": status}, status), View())

    def _render(self, page: Page, view: View) -> Response:
        model = {
            "manifest": self._reloader.responder.bundle.manifest,
            "stale": self._reloader.stale,
        }
        template = self._templates.get_template(f"{page.template}.html")
        return HTMLResponse(template.render(page.values, view=view, **model), page.status)


def create_app(reloader: Reloader, sources: Sources) -> FastAPI:
    app, explorer = FastAPI(openapi_url=None), Explorer(reloader, sources)

    def route(make: Callable[[Pages], Page]) -> Callable[[View], Response]:
        def respond(view: Annotated[View, Query()]) -> Response:
            return explorer.show(make, view)

        return respond

    for path, make in ROUTES.items():
        app.get(path)(route(make))

    @app.exception_handler(HTTPException)
    def no_page(request: Request, error: HTTPException) -> Response:
        return explorer.error(error.status_code, "There is no such page.")

    @app.exception_handler(RequestValidationError)
    def bad_address(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        place = "".join(f", at `{name}`" for name in fault["loc"][1:2])
        return explorer.error(422, f"The address is wrong{place}: {fault['msg']}.")

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        headers = request.headers
        # Another site may link here. It may not fetch, as addresses hold SQL and can be timed.
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        is_embedded = is_foreign and headers.get("sec-fetch-dest") != "document"
        if Access().foreign_header(headers) or is_embedded:
            refusal = "The explorer answers no other site. Open it as 127.0.0.1 or localhost."
            return PlainTextResponse(refusal, 403, HEADERS)
        response = await answer(request)
        response.headers.update(HEADERS)
        return response

    return app


def _search_of(responder: Responder) -> ProductSearch:
    """Of the catalogue without fresh events, which change often and bring no titles."""
    return ProductSearch(responder.catalogue, responder.bundle.manifest.data.title)
