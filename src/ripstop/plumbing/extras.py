"""Saying which optional part is not installed."""


def missing_extra(feature: str, package: str, extra: str, cause: object = None) -> str:
    detail = f" ({cause})" if cause else ""
    return (
        f"{feature} needs the {package} package{detail}; in Ripstop's source folder, "
        f'run: pip install ".[{extra}]"'
    )
