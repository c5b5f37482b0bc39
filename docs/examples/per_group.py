"""One PCA for each machine, from a log in which their readings are mixed."""

import numpy as np

import batchpca as bp

# Eight sensors follow one, two or three hidden quantities, depending on the machine.
rng = np.random.default_rng(0)
names = np.array(["lathe", "mill", "press"])
machine = rng.choice(3, 30_000, p=[0.9, 0.09, 0.01])
hidden = rng.standard_normal((len(machine), 3)) * (np.arange(3) <= machine[:, None])
readings = hidden @ rng.standard_normal((3, 8)) + 0.1 * rng.standard_normal((len(machine), 8))

batch = bp.groups(readings, names[machine])
result = bp.pca(batch, "mle")
for item, errors in zip(result, result.reconstruction_error(batch), strict=True):
    print(
        f"{item.index}: {item.n_components} of 8 components in {item.n_samples:,} rows; noise "
        f"{item.noise_variance:.3f}; the oddest row is {np.sqrt(errors.max()):.2f} from the model"
    )
