# A small model that answers one request at a time.

import nn

const width = 128

layers = [nn.Linear(64, width), nn.Linear(width, width), nn.Linear(width, 16)]

export fn mlp(x: f32[1, 64]) -> (y: f32[1, 16]) { y = layers[2](relu(layers[1](relu(layers[0](x))))) }
