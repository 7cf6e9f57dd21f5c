# The memory-bound workloads of peers.py.

const rows = 32768
const width = 4096

Rows = bf16[rows, width]
Row = bf16[width]

export fn scaled_softmax(x: Rows) -> (out: Rows) { out = softmax(x * 0.125) }

export fn add_norm(x: Rows, y: Rows, gain: Row, bias: Row) -> (out: Rows) { out = layer_norm(x + y, width, gain, bias) }

export fn swiglu(x: Rows, y: Rows, bias: Row) -> (out: Rows) { out = silu(x + bias) * y }
