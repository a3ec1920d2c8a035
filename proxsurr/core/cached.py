"""A cached property that may wait for other threads."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Before Python 3.12, the library's own holds one lock for all instances of a class.

        Groups that are fitted in step would block each other. Here, threads that race for one
        instance's value each compute it, and all get the first's.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
