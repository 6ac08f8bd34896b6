"""The error for a missing optional dependency."""

from importlib import import_module


def require_extra(package: str, extra: str, feature: str) -> None:
    """Raise an ImportError with the install command if ``package`` is missing."""
    try:
        import_module(package)
    except ImportError as error:
        raise ImportError(
            f"{feature} needs {package.partition('.')[0]}, from the extra skcca[{extra}]. "
            f'In a clone of skcca, run: pip install ".[{extra}]"'
        ) from error
