"""The command and the request that give the same list as a page, quoted for a POSIX shell."""

import json
import shlex
from typing import Any

from recsys.serving.engine.rules import USUAL_K
from recsys.serving.explorer.placements import SitePlacement, tried_events
from recsys.serving.explorer.view import View
from recsys.serving.http.startup import Sources
from recsys.storage.tables import without_password


def command(sources: Sources, placement: SitePlacement, view: View) -> str | None:
    """None for a visitor, a cart or added events, which a command could take only from files."""
    is_personal, rules = placement.command == "recommend", placement.rules(view)
    if is_personal and (not view.user or view.event or placement.cart(view)):
        return None
    options = {
        "--user": view.user if is_personal else None,
        "--item": None if is_personal or placement.command == "trending" else view.item,
        "--objective": rules.objective,
        "--context": view.context if is_personal else None,
        "--at": view.time if is_personal else None,
        "--seen": None if rules.seen == "auto" else rules.seen,
        "--where": rules.where,
        "--boost": rules.boost,
        "--reserve": f"{view.places}={view.reserve}" if rules.reserve else None,
        "--max-per": f"{view.max_per}={view.most}" if rules.max_per else None,
        "--max-repeats": rules.max_repeats,
        "-k": None if view.k == USUAL_K else view.k,
    }
    takes_events = placement.command not in ("similar", "together")
    if len([*filter(None, (sources.paths.events, sources.log))]) > takes_events:
        return None  # Only a server takes all the fresh events that move this list.
    return _recsys(placement.command, sources, options)


def request(sources: Sources, placement: SitePlacement, view: View) -> tuple[str, str] | None:
    """The server to start, which alone takes SQL, and the call. None where there is no route."""
    if placement.command == "audience":
        return None
    rules = placement.rules(view)
    reserve = f"{view.places}={view.reserve}" if rules.reserve else None
    named = {"filter": rules.where, "boost": rules.boost, "reserve": reserve}
    named = {key: sql for key, sql in named.items() if sql}
    options = {f"--{key}": f"tried={sql}" for key, sql in named.items()}
    options |= {"--max-per": f"{view.max_per}={view.most}"} if rules.max_per else {}
    body: dict[str, Any] = {}
    if placement.command == "recommend":
        events, cart = tried_events(view), placement.cart(view)
        user: dict[str, Any] = {"user_id": view.user, "recent_events": events, "cart": cart}
        user |= {"context": view.context_values, "time": view.time}
        body["users"] = [{key: value for key, value in user.items() if value}]
    elif placement.command != "trending":
        body["items"] = [view.item]
    body |= {"k": view.k} | dict.fromkeys(named, "tried")
    body |= {"objective": rules.objective} if rules.objective else {}
    body |= {} if rules.seen == "auto" else {"seen": rules.seen}
    body |= {} if rules.max_repeats is None else {"max_repeats": rules.max_repeats}
    call = ["curl", f"http://127.0.0.1:8080/v1/{placement.command}"]
    call += ["-H", "Content-Type: application/json", "-d", json.dumps(body, ensure_ascii=False)]
    return _recsys("serve", sources, options), shlex.join(call)


def _recsys(name: str, sources: Sources, options: dict[str, Any]) -> str:
    paths = sources.paths
    files = {f"--{key}": without_password(path) for key, path in paths.files.items()}
    if sources.log:  # Given as --events, it is not written to.
        files["--log" if paths.events else "--events"] = sources.log
    given = [
        (flag, str(each))
        for flag, value in (files | options).items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
    words = ["recsys", name, without_password(str(paths.run)), *(w for pair in given for w in pair)]
    return shlex.join([*words, *["--partial-items"] * paths.partial_items])
