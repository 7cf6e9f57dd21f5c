# The f32 workloads of bench_back_ends. Their operands are drawn on the device.

const rows = 32768
const width = 4096

x = param(randn(rows, width))
y = param(randn(rows, width))
gain = param(randn(width))
bias = param(randn(width))

export fn scaled_softmax() -> (out) { out = softmax(x * 0.125) }

export fn add_norm() -> (out) { out = layer_norm(x + y, width, gain, bias) }

export fn swiglu() -> (out) { out = silu(x + bias) * y }

export fn product() -> (out) { out = x[:width] @ y[:width] }
