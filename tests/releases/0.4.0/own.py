from collections.abc import Sequence

import ccgjax


def build(
    net, optimiser, num_classes, memory_size=20, momentum=0.5, precision=2,
    sizes: Sequence[int] = (1,)
):
    assert (momentum, precision) == (0.5, 2)
    return ccgjax.er(net, optimiser, num_classes=num_classes, memory_size=memory_size)
