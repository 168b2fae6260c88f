"""What wall laws, couplings, losses and lesions share: parameters that are leaves, with limits."""

from typing import ClassVar

import equinox as eqx

from jaxeit.backend.arrays import Numbers, is_positive, namespace

#: A quantity's name, its values, whether each is good, and what it must be.
Requirement = tuple[str, Numbers, Numbers, str]


class Part(eqx.Module):
    """A piece of a network's physics. Its fields are numbers in SI units, and have derivatives.

    Attributes:
        positive: the fields that a run refuses unless they are above zero.
    """

    positive: ClassVar[tuple[str, ...]] = ()

    def requirements(self, period: Numbers) -> list[Requirement]:
        """What its parameters must satisfy in a beat of this many seconds."""
        fields = {name: namespace(self).asarray(getattr(self, name)) for name in self.positive}
        return [
            (name.replace("_", " "), values, is_positive(values), "must be positive")
            for name, values in fields.items()
        ]
