# Trains GPT-2 on rows of tokens, each with the tokens that follow them as its targets. gpt2.tl has the model's
# constants, and takes the checkpoint as its --weights.

import optim
import gpt2

const compute = f32                 # bf16 for mixed precision; the weights stay f32
const lr = 1e-4
const weight_decay = 0.01
const max_grad_norm = 0.0           # 0 turns clipping off
const warmup_steps = 0
const total_steps = 0               # above 0, the rate falls along a cosine to a tenth

batch, length = gpt2.batch, gpt2.length
schedule = optim.cosine(total_steps, warmup_steps, 0.1) if total_steps > 0 else optim.warmup(warmup_steps)
opt = optim.AdamW(gpt2.model, lr, weight_decay = weight_decay, schedule = schedule)

fn loss_of(tokens, targets) {
  logits = autocast(compute, gpt2.decoder.logits, tokens, gpt2.attn_pdrop if is_training() else 0.0)
  return cross_entropy(f32(logits), targets, axis = -1)
}

export fn train_step(tokens: i64[batch, length], targets: i64[batch, length]) -> (loss: f32) {
  loss = loss_of(tokens, targets)
  gradients = grad(loss, gpt2.model)
  opt.step(optim.clip_grad_norm(gradients, max_grad_norm) if max_grad_norm > 0 else gradients)
}

export fn evaluate(tokens: i64[batch, length], targets: i64[batch, length]) -> (loss: f32) { return loss_of(tokens, targets) }
