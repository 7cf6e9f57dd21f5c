# A Markov chain over bytes. Training counts which byte follows each run of `order` bytes; there is no gradient.

const symbols = 256
const order = 2
const smoothing = 0.01
const generated_length = 256

dim batch <= 65536
dim length <= 65536

counts = buffer(zeros(symbols ** order, symbols, dtype = i32))

# Each run of `size` bytes as one number.
fn numbered(text, size) {
  digits = index_select(arange(symbols), 0, text)
  return sum(unfold(digits, -1, size, 1) * symbols ** arange(size)[::-1], -1)
}

fn loss_of(text) {
  runs = numbered(text, order + 1)
  totals = sum(counts, 1)[runs // symbols]
  return -mean(log((flatten(counts)[runs] + smoothing) / (totals + smoothing * symbols)))
}

# The loss is that of the counts before this batch.
export fn train_step(text: u8[batch, length]) -> (loss: f32) {
  loss = loss_of(text)
  counts = reshape(index_add(flatten(counts), 0, flatten(numbered(text, order + 1)), 1), counts.shape)
}

export fn evaluate(text: u8[batch, length]) -> (loss: f32) { return loss_of(text) }

export fn generate(prompt: u8[length], temperature: f32) -> (generated: u8[generated_length]) {
  fn step(context, unused) {
    symbol = sample(log(counts[context] + smoothing), temperature)
    return (context * symbols + symbol) % len(counts), u8(symbol)
  }
  return scan(step, numbered(prompt, order)[-1], arange(generated_length), unroll = false)[1]
}
