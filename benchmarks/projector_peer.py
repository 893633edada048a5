"""Times ASTRA's CPU projectors on the scan whose JSON is the argument. Nothing here imports mixlap.

The arrays are linked and the algorithms made beforehand, so only the products are timed. Its strip
projectors are left out, being the slowest.
"""

import json
import sys
import timeit

import astra
import numpy as np


def pair_seconds(kind, views, volume):
    projector = astra.create_projector(kind, views, volume)
    image, sinogram = (np.ones(astra.geom_size(geometry), np.float32) for geometry in (volume, views))
    ids = astra.data2d.link("-vol", volume, image), astra.data2d.link("-sino", views, sinogram)
    seconds = 0.0
    for name, key in (("FP", "VolumeDataId"), ("BP", "ReconstructionDataId")):
        settings = {"type": name, "ProjectorId": projector, key: ids[0], "ProjectionDataId": ids[1]}
        algorithm = astra.algorithm.create(settings)
        seconds += min(timeit.repeat(lambda own=algorithm: astra.algorithm.run(own), number=1, repeat=3))
    return seconds


def main():
    scan = json.loads(sys.argv[1])
    shared, distances = (scan["bin_width"], scan["bins"], np.radians(scan["angles"])), scan["distances"]
    views = astra.create_proj_geom("fanflat" if distances else "parallel", *shared, *distances)
    volume, kinds = astra.create_vol_geom(scan["size"]), ["line_fanflat"] if distances else ["linear", "line"]
    print(json.dumps({kind: pair_seconds(kind, views, volume) for kind in kinds}))


if __name__ == "__main__":
    main()
