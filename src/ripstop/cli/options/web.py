"""The options of the web page, for `ripstop web` and the controller."""

import re
from collections.abc import Mapping
from typing import Any

import click

from ripstop.cli.options.common import FILE, Decorator, pick
from ripstop.cli.options.daemon import http_address
from ripstop.daemons.process import MonitorOptions
from ripstop.daemons.web import WebOptions


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name := text.lower().removesuffix(".")):
        raise ValueError(f"{text!r} is not a name; write one such as ripstop.example.org")
    return name


def access_options(prefix: str = "") -> tuple[Decorator, ...]:
    return (
        click.option(
            f"--{prefix}password-file",
            "web_password_file",
            type=FILE,
            help="The page asks for the password in this file.",
        ),
        click.option(
            f"--{prefix}certificate",
            "web_certificate",
            type=FILE,
            help="The page uses HTTPS, with this PEM file's key and certificates.",
        ),
        click.option(
            f"--{prefix}allow-host",
            "web_names",
            metavar="NAME",
            type=_host_name,
            multiple=True,
            help="A name by which the page is reached, besides localhost; may be repeated.",
        ),
    )


WEB_OPTIONS = (
    click.option(
        "--web",
        metavar="[IP:]PORT",
        type=http_address,
        help="Serve the web page. Beyond loopback it needs a password and a certificate.",
    ),
    *access_options("web-"),
)


def read_web_options(given: Mapping[str, Any]) -> WebOptions:
    return pick(WebOptions, {**given, "logs": pick(MonitorOptions, given)})
