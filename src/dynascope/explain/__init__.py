"""The names that depyf keeps in `depyf.explain`."""

from dynascope.explain import backend
from dynascope.live.exploring import explore as interactive_explain

__all__ = ["backend", "interactive_explain"]
