"""predict.py MLP.tape CHECKPOINT: classifies an image whose row 3 is bright."""

import sys

import numpy as np
import tapevm

images = np.zeros((1, 28, 28), np.uint8)
images[0, 3] = 255

tape = tapevm.load(sys.argv[1])
engine = tapevm.Engine()
engine.load(tape, weights=sys.argv[2])
print("label", engine.run(tape, "predict", images=images)["label"].numpy()[0])
